// Per-layer statistics against depth, at the slider's step.

// The run's latest row up to the step, or -1. One with no finite value is drawn only if the reader chose its step.
function rowAt(run, name, step) {
  const { steps, rows } = gridOf(run, name);
  const isChosen = (at) => at === +read("step") && !facts.statistics[name].sparse;
  return rows.findLastIndex((row, i) => steps[i] <= step && (isChosen(steps[i]) || row.some(Number.isFinite)));
}

// The line, and the values that it leaves out.
function profile(run, name, step, relative, line) {
  const about = facts.statistics[name];
  const { steps, depth, rows } = gridOf(run, name);
  const row = rowAt(run, name, step);
  const layers = [...rows[row].keys()].filter((layer) => !about.sparse || !Number.isNaN(rows[row][layer]));
  const x = layers.map((layer) => (relative ? layer / Math.max(1, depth - 1) : layer));
  const offTheAxis = layers.flatMap((layer, i) => {
    const value = rows[row][layer];
    if (drawable(value, about.log)) return [];
    const lines = [runTitle(run), `step ${steps[row]}, layer ${layer}: ${figure(value)}`];
    return { x: x[i], value, colour: line.color, lines };
  });
  const trace = {
    mode: layers.length <= 16 ? "lines+markers" : "lines",
    x,
    y: layers.map((layer) => (drawable(rows[row][layer], about.log) ? rows[row][layer] : null)),
    line,
    marker: { size: 5 },
    opacity: run.steps < step ? 0.35 : 1,
    customdata: layers,
    meta: asText(runTitle(run)),
    hovertemplate: `%{meta}<br>step ${steps[row]}, layer %{customdata}: %{y:.${digitsOf(about)}~g}<extra></extra>`,
  };
  // No line joins an encoder's last layer to a decoder's first.
  for (const [, first] of run.stacks.slice(1).reverse()) {
    const at = layers.findIndex((layer) => layer >= first);
    if (at > 0) for (const key of ["x", "y", "customdata"]) trace[key] = trace[key].toSpliced(at, 0, null);
  }
  return { trace, offTheAxis };
}

// A name for each of a model's stacks and a rule between them, on the axis that counts the layers.
function stackMarks(stacks, along) {
  const across = along === "x" ? "y" : "x";
  const shapes = stacks.slice(1).map(([, first]) => ({
    type: "line",
    [`${along}0`]: first - 0.5,
    [`${along}1`]: first - 0.5,
    [`${across}0`]: 0,
    [`${across}1`]: 1,
    [`${across}ref`]: "paper",
    line: { color: theme.ink, width: 1.5, dash: "dash" },
  }));
  const annotations = stacks.map(([name, first]) => ({
    text: asText(name),
    [along]: first - (first || along === "y" ? 0.5 : 0),
    [across]: along === "x" ? 1 : 0,
    [`${across}ref`]: "paper",
    xanchor: "left",
    yanchor: "bottom",
    showarrow: false,
    bgcolor: faded(theme.paper, 0.8),
  }));
  return { shapes, annotations };
}

// The axis stands still while the slider moves, unless a rare extreme would squeeze what is on show.
function steadyEnds(some, name, panels) {
  const { log } = facts.statistics[name];
  const size = ([low, high]) => (log ? Math.log10(high / low) : high - low);
  const values = panels.flatMap((panel) => panel.traces.flatMap((trace) => (trace.yaxis ? [] : [trace.y])));
  const ranges = some.map((run) => gridOf(run, name).range);
  const [now, ever] = [extent(values, log), extent(ranges, log)];
  return !values.flat().some(Number.isFinite) || size(now) * 4 > size(ever) ? ever : now;
}

function profilePanel(part, name, step, splitKeys, styles) {
  const depths = unique(part.map((run) => gridOf(run, name).depth));
  const relative = depths.length > 1;
  const xaxis = relative
    ? axis("Relative depth (0: input side)", [0, 1], false, 0.02)
    : { ...axis("Layer (0: input side)", [0, depths[0] - 1], false, 0.02), whole: true };
  const measured = part.filter((run) => rowAt(run, name, step) >= 0);
  const steps = measured.map((run) => gridOf(run, name).steps[rowAt(run, name, step)]);
  const first = Math.min(...part.map((run) => gridOf(run, name).steps[0]));
  const text = first > step ? `First measured at step ${first}` : `Not finite up to step ${step}`;
  const width = (run) => (run.id === read("run") ? 4 : part.length > 6 ? 1.4 : 2);
  const profiles = measured.map((run) => profile(run, name, step, relative, styles.line(run, width(run))));
  const edges = edgeMarks(profiles.flatMap((one) => one.offTheAxis));
  const share = !relative && unique(part.map((run) => JSON.stringify(run.stacks))).length === 1;
  const { shapes, annotations } = stackMarks(share ? part[0].stacks : [], "x");
  if (!steps.length) annotations.push({ text, xref: "paper", yref: "paper", showarrow: false });
  return {
    id: `${describe(part[0], splitKeys)}${relative ? "%" : ""}`,
    title: [groupTitle(part, splitKeys), stepsText(steps.length ? steps : [step])].filter(Boolean).join(", "),
    traces: [...profiles.map((one) => one.trace), ...edges.traces],
    layout: { xaxis, yaxis2: EDGES, shapes, annotations },
    measured,
    marks: edges.legend,
    legend: [...styles.legend(measured), ...edges.legend],
  };
}

function drawProfile(host, name, step, splitKeys, styles) {
  const about = facts.statistics[name];
  const some = view.chosen.filter((run) => run.grids[name]);
  const panels = groupsOf(some, splitKeys).map((part) => profilePanel(part, name, step, splitKeys, styles));
  const yaxis = axis(about.label, steadyEnds(some, name, panels), about.log);
  for (const panel of panels) panel.layout.yaxis = yaxis;
  const measured = panels.flatMap((panel) => panel.measured);
  const behind = measured.filter((run) => run.steps < step);
  const why = unique(behind.map((run) => (run.status === "running" ? "have yet to reach" : "ended before")));
  const picked = measured.find((run) => run.id === read("run"));
  const notes = [
    lackingNote(some),
    behind.length > 0 && `Faint lines are runs that ${why.join(" or ")} step ${step}.`,
    picked && `The thick line is ${runTitle(picked)}.`,
  ];
  drawPanels(host, about, panels, { picture: { title: `${about.label} against depth` }, notes });
  return panels;
}

const NEWEST = "newest";

// New steps never move the slider under the reader's eyes, unless they have asked it to follow.
function holdTheSlider() {
  const shown = +$("#step-shown").value;
  if (shown && !state.has("step") && isOnScreen($("#depth"))) updateInPlace({ step: shown });
}

function bindSlider(names) {
  const kept = view.chosen.flatMap((run) =>
    names.flatMap((name) => (run.grids[name] ? [...gridOf(run, name).steps] : [])),
  );
  const [first, last] = kept.length ? extent([kept]) : [];
  // A growing run is thinned anew, and may lose the chosen step.
  const step = Math.max(first, Math.min(+read("step") || Infinity, last));
  const stops = kept.length ? ascending(unique([...kept, step])) : [];
  Object.assign($("#step"), {
    max: stops.length - 1,
    value: stops.indexOf(step),
    ariaValueText: `step ${step}`,
    // Browsers limit how often the address may change, so it waits until the slider is let go.
    oninput({ target }) {
      change({ step: +target.value === stops.length - 1 ? NEWEST : stops[target.value] });
      draw();
    },
    onchange: () => addToHistory("step"),
  });
  $("#step-shown").value = step || "–";
  Object.assign($("#newest-step"), {
    hidden: !(step < last && view.chosen.some((run) => run.status === "running")),
    onclick: () => update({ step: NEWEST }),
  });
  return step;
}

function drawDepth() {
  if (!showSection("depth", statisticMenu().length)) return;
  const first = bindMenu($("#depth-first"), "first", statisticMenu(), "grad_norm");
  const second = bindMenu($("#depth-second"), "second", statisticMenu(), "stream_grad_norm");
  const splitKeys = bindSplit($("#depth"));
  const step = bindSlider([first, second]);
  const styles = lineStyles(view.chosen, splitKeys);
  const panels = [
    ...drawProfile($("#depth-first-panels"), first, step, splitKeys, styles),
    ...drawProfile($("#depth-second-panels"), second, step, splitKeys, styles),
  ];
  const lines = styles.legend(unique(panels.flatMap((panel) => panel.measured)));
  drawLegend($("#depth .legend"), [...lines, ...panels.flatMap((panel) => panel.marks)]);
}
