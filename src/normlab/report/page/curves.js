// Statistics over time, with a band over seeds and marks where a run failed or a guard acted.

const LOSSES = ["loss", "gap", "val_loss"];
const PER_LAYER = "layers:";
const OVER_LAYERS = {
  mean: ["mean of the layers", mean],
  max: ["highest layer", (values) => Math.max(...values)],
  min: ["lowest layer", (values) => Math.min(...values)],
  last: ["last layer", (values) => values.at(-1)],
};
const GUARDS = {
  spike_skipped: { symbol: "triangle-up", sign: "▲" },
  zclip_factor: { symbol: "star", sign: "★" },
  qk_clipped_heads: { symbol: "cross", sign: "✚" },
};

// What is drawn: {about, has(run), curve(run), window(run), bands}. A curve is {x, middle, low, high}.
const curveOf = ({ parts }) => {
  const [x, middle, low, high] = parts.map((part) => [...numbers(part)]);
  return { x, middle, low, high };
};

const metricSource = (name) => ({
  name,
  about: facts.curves[name],
  has: (run) => run.curves[name],
  curve: (run) => curveOf(run.curves[name]),
  window: (run) => run.curves[name].window,
  bands: facts.bands[name],
});

// Each run keeps other steps of a per-layer statistic, so seeds cannot share a line.
function layerSource(name, layer) {
  const about = facts.statistics[name];
  const [words, reduce] = OVER_LAYERS[layer] ?? [`layer ${layer}`];
  const valueOf = (row) => {
    if (!reduce) return row[layer];
    return reduce(about.sparse && layer !== "last" ? row.filter((value) => !Number.isNaN(value)) : row);
  };
  return {
    about: { ...about, label: `${about.label}, ${words}`, definition: `${about.definition} Each run has one line.` },
    has: (run) => run.grids[name],
    window: () => 1,
    bands: [],
    curve(run) {
      const { steps, rows } = gridOf(run, name);
      const values = rows.map(valueOf);
      const [x, middle] = [[...steps], values].map((list) => list.filter((_, i) => Number.isFinite(values[i])));
      return { x, middle, low: middle, high: middle };
    },
  };
}

// Seeds share a line only if all of them are drawn: the median of some would pass for that of the method.
function linesOf(part, source) {
  const whole = source.bands.filter(({ seeds }) => runsAt(seeds).every((run) => part.includes(run)));
  const bandOf = (run) => whole.find(({ seeds }) => runsAt(seeds).includes(run));
  return [...groupBy(part, (run) => bandOf(run) ?? run).values()].map((seeds) => ({
    seeds,
    ...(seeds[1] ? curveOf(bandOf(seeds[0])) : source.curve(seeds[0])),
  }));
}

function bandTraces({ seeds, x, middle, low, high }, styles, log) {
  const [run] = seeds;
  const label = seeds.length > 1 ? `${titleOf(run, swept)} (${seeds.length} seeds)` : runTitle(run);
  const hasWidth = low.some((value, i) => value !== high[i] || value !== middle[i]);
  const shade = {
    name: "band",
    mode: "lines",
    x: [...x, ...x.toReversed()],
    y: [...high, ...low.map((value, i) => (drawable(value, log) ? value : middle[i])).reverse()],
    fill: "toself",
    fillcolor: faded(styles.colour(run), 0.13),
    line: { color: faded(styles.colour(run), 0.4), width: 0.7, simplify: false },
    hoverinfo: "skip",
  };
  const range = hasWidth ? " (%{customdata[0]:.3~g} to %{customdata[1]:.3~g})" : "";
  const line = {
    name: "median",
    mode: x.length <= 32 ? "lines+markers" : "lines",
    x,
    y: middle,
    line: styles.line(run),
    marker: { size: 5 },
    customdata: low.map((value, i) => [value, high[i]]),
    meta: asText(label),
    hovertemplate: `%{meta}<br>step %{x:d}: %{y:.3~g}${range}<extra></extra>`,
  };
  return { shade: hasWidth ? [shade] : [], line };
}

// A mark lies on its curve if the curve has a value at that step, and else on the top edge.
function markTraces(name, marks, [low, high]) {
  return [...groupBy(marks, (mark) => Number.isFinite(mark.y))].map(([onCurve, some]) => ({
    name,
    yaxis: onCurve ? "y" : "y2",
    ...markers(
      some.map((mark) => ({ ...mark, y: onCurve ? Math.max(low, Math.min(mark.y, high)) : 1 })),
      {
        size: some.map((mark) => mark.size),
        symbol: some.map((mark) => mark.symbol),
        opacity: 1,
        line: { color: theme.ink, width: some.map((mark) => mark.size / 10) },
      },
    ),
  }));
}

function failureMark(run, source) {
  const { kind, step, text } = run.failure;
  const { x, middle, high } = source.curve(run);
  const near = x.findLastIndex((at) => at <= step && step - at <= source.window(run));
  const y = (kind === "diverged" ? high : middle)[near];
  return {
    x: step,
    y,
    size: 11,
    symbol: FAILURES[kind].symbol,
    colour: themed(run.colour),
    lines: [runTitle(run), text],
  };
}

const interventionsOf = (run, name) => Object.entries(run.curves[name]?.interventions ?? {});

function interventionMarks(run, name) {
  return interventionsOf(run, name).flatMap(([guard, parts]) => {
    const [steps, values, counts] = parts.map(numbers);
    return Array.from(steps, (x, i) => ({
      x,
      y: values[i],
      // A guard that acts all the time may not hide one that acted once.
      size: steps.length <= 20 ? 15 : 4,
      symbol: GUARDS[guard].symbol,
      colour: themed(run.colour),
      lines: [
        runTitle(run),
        `step ${x}${counts[i] > 1 ? ` and ${counts[i] - 1} more` : ""}: ${facts.interventions[guard]}`,
      ],
    }));
  });
}

// Returns the legend's entries for what was drawn.
function drawCurve(host, source, splitKeys, styles) {
  let { name, about } = source;
  const some = view.chosen.filter(source.has);
  const panels = groupsOf(some, splitKeys).map((part) => ({ part, bands: linesOf(part, source) }));
  const bands = panels.flatMap((panel) => panel.bands);
  const floors = (part) => (!LOSSES.includes(name) ? [] : name === "gap" ? [0] : part.map((run) => run.floor));
  const ends = extent([...bands.flatMap(({ low, high }) => [low, high]), floors(some)], about.log);
  if (LOSSES.includes(name)) {
    // One run that blows up must not flatten the others. Alone, its spike is what there is to see.
    const start =
      extent([some.map((run) => run.firstLoss)])[1] - (name === "gap" ? extent([some.map((run) => run.floor)])[0] : 0);
    if (ends[1] > (some.length > 1 ? 2 : 10) * start && ends[0] < start) {
      about = { ...about, definition: `${about.definition} The axis is cut; values reach ${figure(ends[1])}.` };
      ends[1] = 1.5 * start;
    }
  }
  const xaxis = axis("Step", stepRange(some), false, 0.015);
  const drawn = panels.map(({ part, bands }) => {
    const traces = bands.map((one) => bandTraces(one, styles, about.log));
    const failures = part.filter((run) => run.failure).map((run) => failureMark(run, source));
    const interventions = part.flatMap((run) => interventionMarks(run, name));
    return {
      id: describe(part[0], splitKeys),
      title: titleOf(part[0], splitKeys),
      traces: [
        ...traces.flatMap(({ shade }) => shade),
        ...traces.map(({ line }) => line),
        ...markTraces("interventions", interventions, ends),
        ...markTraces("failures", failures, ends),
      ],
      layout: { xaxis, yaxis: axis(about.label, ends, about.log), yaxis2: TOP_EDGE, shapes: floorLines(floors(part)) },
    };
  });
  const guards = unique(some.flatMap((run) => interventionsOf(run, name).map(([guard]) => guard)));
  const legend = [
    ...floorLegend(floors(some)),
    ...unique(some.flatMap((run) => run.failure?.kind ?? [])).map((kind) => FAILURES[kind]),
    ...guards.map((guard) => ({ ...GUARDS[guard], text: facts.interventions[guard] })),
  ];
  const centre = [about.smoothed && "smoothed", bands.some(({ seeds }) => seeds[1]) && "median of the seeds"];
  const reading = centre.some(Boolean) && `Line: ${centre.filter(Boolean).join(" ")}. Band: lowest to highest.`;
  const picture = {
    title: `${about.label} over time`,
    legend: [...styles.legend, ...legend, ...(reading ? [{ text: reading }] : [])],
  };
  drawPanels(host, about, drawn, { picture });
  return legend;
}

// Another tool's log may begin late in its run.
function stepRange(some) {
  const last = Math.max(1, ...some.map((run) => run.steps));
  const first = Math.min(last, ...some.map((run) => run.firstStep));
  return [first > last / 5 && last - first > 5 ? first : 0, last];
}

function drawCurves() {
  const names = Object.keys(facts.curves);
  if (!showSection("curves", names.length)) return;
  const menu = (isLoss, heading) =>
    names.filter((name) => LOSSES.includes(name) === isLoss).map((name) => [name, facts.curves[name].label, heading]);
  const perLayer = statisticMenu().map(([name, label]) => [PER_LAYER + name, label, "Per layer"]);
  const loss = bindMenu($("#loss-curve"), "loss", menu(true), "loss");
  const other = bindMenu($("#other-curve"), "beside", [...menu(false, "Whole model"), ...perLayer], "grad_norm");
  const statistic = other && !names.includes(other) && other.slice(PER_LAYER.length);
  const depth = Math.max(
    0,
    ...runs.map((run) => (statistic && run.grids[statistic] ? gridOf(run, statistic).depth : 0)),
  );
  const layers = [
    ...Object.entries(OVER_LAYERS).map(([name, [words]]) => [name, words]),
    ...Array.from({ length: depth }, (_, layer) => [`${layer}`, `layer ${layer}`]),
  ];
  const layer = bindMenu($("#layer"), "layer", statistic ? layers : [], "mean");
  const splitKeys = bindSplit($("#curves"));
  const styles = lineStyles(view.chosen, splitKeys);
  const sources = [
    loss && metricSource(loss),
    statistic ? layerSource(statistic, layer) : other && metricSource(other),
  ];
  if (!sources.every(Boolean)) $("#curves .pair").classList.add("stacked");
  const marks = [$("#loss-panels"), $("#other-panels")].flatMap((host, i) => {
    host.hidden = !sources[i];
    return sources[i] ? drawCurve(host, sources[i], splitKeys, styles) : [];
  });
  const once = [...groupBy(marks, (entry) => entry.text).values()].map(([entry]) => entry);
  drawLegend($("#curves .legend"), [...styles.legend, ...once]);
}
