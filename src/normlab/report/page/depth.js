// Per-layer statistics against depth, at the slider's step.

// The run's latest row up to the step, or -1. The step that ends a diverged run may have nothing to draw.
function rowAt(run, name, step) {
  const { steps, rows } = gridOf(run, name);
  return rows.findLastIndex(
    (row, i) => steps[i] <= step && row.some((value) => drawable(value, facts.statistics[name].log)),
  );
}

function profileTrace(run, name, step, relative, line) {
  const about = facts.statistics[name];
  const { steps, depth, rows } = gridOf(run, name);
  const row = rowAt(run, name, step);
  const layers = [...rows[row].keys()].filter((layer) => !about.sparse || !Number.isNaN(rows[row][layer]));
  return {
    mode: layers.length <= 16 ? "lines+markers" : "lines",
    x: layers.map((layer) => (relative ? layer / Math.max(1, depth - 1) : layer)),
    y: layers.map((layer) => (drawable(rows[row][layer], about.log) ? rows[row][layer] : null)),
    line,
    marker: { size: 5 },
    opacity: run.steps < step ? 0.35 : 1,
    customdata: layers,
    meta: asText(runTitle(run)),
    hovertemplate: `%{meta}<br>step ${steps[row]}, layer %{customdata}: %{y:.${digitsOf(about)}~g}<extra></extra>`,
  };
}

// The axis stands still while the slider moves, unless a rare extreme would squeeze what is on show.
function steadyEnds(some, name, panels) {
  const { log } = facts.statistics[name];
  const size = ([low, high]) => (log ? Math.log10(high / low) : high - low);
  const values = panels.flatMap((panel) => panel.traces.map((trace) => trace.y));
  const ranges = some.map((run) => gridOf(run, name).range);
  const [now, ever] = [extent(values, log), extent(ranges, log)];
  return !values.length || size(now) * 4 > size(ever) ? ever : now;
}

function profilePanel(part, name, step, splitKeys, styles) {
  const depths = unique(part.map((run) => gridOf(run, name).depth));
  const relative = depths.length > 1;
  const xaxis = relative
    ? axis("Relative depth (0: input side)", [0, 1], false, 0.02)
    : { ...axis("Layer (0: input side)", [0, depths[0] - 1], false, 0.02), ...wholeTicks(depths[0]) };
  const measured = part.filter((run) => rowAt(run, name, step) >= 0);
  const steps = measured.map((run) => gridOf(run, name).steps[rowAt(run, name, step)]);
  const first = Math.min(...part.map((run) => gridOf(run, name).steps[0]));
  const text = first > step ? `First measured at step ${first}` : `Zero or not finite up to step ${step}`;
  const width = (run) => (run.id === read("run") ? 4 : part.length > 6 ? 1.4 : 2);
  return {
    id: `${describe(part[0], splitKeys)}${relative ? "%" : ""}`,
    title: [titleOf(part[0], splitKeys), stepsText(steps.length ? steps : [step])].filter(Boolean).join(", "),
    traces: measured.map((run) => profileTrace(run, name, step, relative, styles.line(run, width(run)))),
    layout: { xaxis, annotations: steps.length ? [] : [{ text, xref: "paper", yref: "paper", showarrow: false }] },
  };
}

function drawProfile(host, name, step, splitKeys, styles) {
  const about = facts.statistics[name];
  const some = view.chosen.filter((run) => run.grids[name]);
  const panels = groupsOf(some, splitKeys).map((part) => profilePanel(part, name, step, splitKeys, styles));
  const yaxis = axis(about.label, steadyEnds(some, name, panels), about.log);
  for (const panel of panels) panel.layout.yaxis = yaxis;
  drawPanels(host, about, panels, { picture: { title: `${about.label} against depth`, legend: styles.legend } });
}

function bindSlider(names) {
  const kept = view.chosen.flatMap((run) =>
    names.flatMap((name) => (run.grids[name] ? [...gridOf(run, name).steps] : [])),
  );
  const stops = ascending(unique(kept));
  // Until the slider is moved, or when it is at its end, it follows the newest step.
  const wanted = +read("step") || Infinity;
  const stop = Math.max(0, stops.filter((step) => step <= wanted).length - 1);
  Object.assign($("#step"), {
    max: stops.length - 1,
    value: stop,
    ariaValueText: `step ${stops[stop]}`,
    // Browsers limit how often the address may change, so it waits until the slider is let go.
    oninput({ target }) {
      change({ step: +target.value === stops.length - 1 ? null : stops[target.value] });
      draw();
    },
    onchange: () => writeAddress(),
  });
  $("#step-shown").value = stops[stop] ?? "–";
  return stops[stop];
}

function drawDepth() {
  if (!showSection("depth", statisticMenu().length)) return;
  const first = bindMenu($("#depth-first"), "first", statisticMenu(), "grad_norm");
  const second = bindMenu($("#depth-second"), "second", statisticMenu(), "stream_grad_norm");
  const splitKeys = bindSplit($("#depth"));
  const step = bindSlider([first, second]);
  const picked = view.chosen.find((run) => run.id === read("run"));
  fill(
    $("#depth-notes"),
    view.chosen.some((run) => run.steps < step) && "Faint lines are runs that ended before this step. ",
    picked && `The thick line is ${runTitle(picked)}.`,
  );
  const styles = lineStyles(view.chosen, splitKeys);
  drawLegend($("#depth .legend"), styles.legend);
  drawProfile($("#depth-first-panels"), first, step, splitKeys, styles);
  drawProfile($("#depth-second-panels"), second, step, splitKeys, styles);
}
