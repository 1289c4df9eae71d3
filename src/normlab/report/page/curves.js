// Statistics over time, with a band over seeds and marks where a run failed or a guard acted.

const LOSSES = ["loss", "gap", "val_loss"];
const PER_LAYER = "layers:";
const OVER_LAYERS = {
  mean: ["mean of the layers", mean],
  max: ["highest layer", (values) => Math.max(...values)],
  min: ["lowest layer", (values) => Math.min(...values)],
  last: ["last layer", (values) => values.at(-1)],
};
const UNITS = { step: "Step", tokens: "Tokens", flops: "FLOPs", seconds: "Seconds at the median speed" };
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
    has: (run) => run.grids[name] && gridOf(run, name).rows.map(valueOf).some(Number.isFinite),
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

const perStep = (run, unit) => (unit === "step" ? 1 : run.perStep[unit]);

// Seeds share a line only if all of them are drawn: the median of some would pass for that of the method.
function linesOf(part, source) {
  const whole = source.bands.filter(({ seeds }) => runsAt(seeds).every((run) => part.includes(run)));
  const bandOf = (run) => whole.find(({ seeds }) => runsAt(seeds).includes(run));
  return [...groupBy(part, (run) => bandOf(run) ?? run).values()].map((seeds) => ({
    seeds,
    ...(seeds[1] ? curveOf(bandOf(seeds[0])) : source.curve(seeds[0])),
  }));
}

function bandTraces({ seeds, x: steps, middle, low, high, scale }, styles, { about: { log, smoothed }, window }) {
  const [run] = seeds;
  const x = steps.map((step) => step * scale);
  const label = seeds.length > 1 ? `${titleOf(run, swept)} (${seeds.length} seeds)` : runTitle(run);
  const last = Math.max(...seeds.map((one) => one.steps));
  const hasWidth = low.some((value, i) => value !== high[i] || value !== middle[i]);
  const shade = {
    name: "band",
    mode: "lines",
    x: [...x, ...x.toReversed()],
    y: [...high, ...low.map((value, i) => [value, middle[i], high[i]].find((y) => drawable(y, log))).reverse()],
    fill: "toself",
    fillcolor: faded(styles.colour(run), 0.13),
    line: { color: faded(styles.colour(run), 0.4), width: 0.7, simplify: false },
    hoverinfo: "skip",
  };
  const centre = [smoothed && "smoothed", seeds[1] ? "median" : !smoothed && "mean"].filter(Boolean).join(" ");
  // What was measured comes first, since the line may lie far from it.
  const hover = (step, i) => {
    const span = window(run) > 1 ? [step, Math.min(Math.ceil(step / window(run)) * window(run), last)] : [step];
    const measured = unique([figure(low[i]), figure(high[i])]).join(" to ");
    return `${stepsText(span)}: ${measured}${measured === figure(middle[i]) ? "" : `<br>${centre}: ${figure(middle[i])}`}`;
  };
  const line = {
    name: "median",
    mode: x.length <= 32 ? "lines+markers" : "lines",
    x,
    y: middle.map((value) => (drawable(value, log) ? value : null)),
    line: styles.line(run),
    marker: { size: 5 },
    text: steps.map(hover),
    meta: asText(label),
    hovertemplate: "%{meta}<br>%{text}<extra></extra>",
  };
  const zeros = steps.flatMap((step, i) =>
    log && low[i] === 0 ? { x: x[i], value: 0, colour: styles.colour(run), lines: [label, `step ${step}: 0`] } : [],
  );
  return { shade: hasWidth ? [shade] : [], line, zeros };
}

// A mark lies on its curve if the curve has a value in view at that step, and else on the top edge.
function markTraces(name, marks, top, log) {
  return [...groupBy(marks, (mark) => drawable(mark.y, log) && mark.y <= top)].map(([onCurve, some]) => ({
    name,
    yaxis: onCurve ? "y" : "y2",
    ...markers(
      some.map((mark) => ({ ...mark, y: onCurve ? mark.y : +(mark.y !== 0) })),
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

// A run that blows up must not flatten those that do not. If all do, the blow-up is what there is to see.
function lossCeiling(some, source) {
  const floor = source.name === "gap" ? extent([some.map((run) => run.floor)])[0] : 0;
  const start = extent([some.map((run) => run.firstLoss)])[1] - floor;
  const peaks = some.map((run) => extent([source.curve(run).high])[1]);
  const [limit, ceiling] = peaks.some((peak) => peak <= 2 * start) ? [2, 1.5] : [10, 10];
  return start > 0 && peaks.some((peak) => peak > limit * start) ? ceiling * start : Infinity;
}

// Returns the runs that were drawn, and the legend's entries for their marks.
function drawCurve(host, source, splitKeys, styles, unit) {
  const { name, about } = source;
  const some = view.chosen.filter((run) => source.has(run) && perStep(run, unit));
  const scaled = (band) => ({ ...band, scale: mean(band.seeds.map((run) => perStep(run, unit))) });
  const parts = groupsOf(some, splitKeys).map((part) => ({ part, bands: linesOf(part, source).map(scaled) }));
  const bands = parts.flatMap((panel) => panel.bands);
  // Seeds differ in speed, and a mark must stay on the line that they share.
  const scaleOf = (run) => bands.find(({ seeds }) => seeds.includes(run)).scale;
  const placed = (run, mark) => ({ ...mark, x: mark.x * scaleOf(run) });
  const floors = (part) => (!LOSSES.includes(name) ? [] : name === "gap" ? [0] : part.map((run) => run.floor));
  const [low, high] = extent([...bands.flatMap((band) => [band.low, band.high]), floors(some)], about.log);
  const ceiling = LOSSES.includes(name) ? lossCeiling(some, source) : Infinity;
  const isCut = low < ceiling && ceiling < high;
  const top = isCut ? ceiling : Infinity;
  const ends = unit === "step" ? stepRange(some) : [0, extent([some.map((run) => run.steps * scaleOf(run))])[1]];
  const xaxis = { ...axis(UNITS[unit], ends, false, 0.015), whole: unit === "step" };
  const yaxis = axis(about.label, [low, Math.min(high, top)], about.log);
  const centre = [about.smoothed && "smoothed", bands.some(({ seeds }) => seeds[1]) && "median of the seeds"];
  const reading = centre.some(Boolean) && `Line: ${centre.filter(Boolean).join(" ")}. Band: lowest to highest.`;
  const panels = parts.map(({ part, bands }) => {
    const traces = bands.map((one) => bandTraces(one, styles, source));
    const zeros = edgeMarks(traces.flatMap((one) => one.zeros));
    const failed = part.filter((run) => run.failure);
    const guards = unique(part.flatMap((run) => interventionsOf(run, name).map(([guard]) => guard)));
    const marks = [
      ...unique(failed.map((run) => FAILURES[run.failure.kind])),
      ...guards.map((guard) => ({ ...GUARDS[guard], text: facts.interventions[guard] })),
      ...zeros.legend,
    ];
    return {
      id: describe(part[0], splitKeys),
      title: groupTitle(part, splitKeys),
      traces: [
        ...traces.flatMap(({ shade }) => shade),
        ...traces.map(({ line }) => line),
        ...zeros.traces,
        ...markTraces(
          "interventions",
          part.flatMap((run) => interventionMarks(run, name).map((mark) => placed(run, mark))),
          top,
          about.log,
        ),
        ...markTraces(
          "failures",
          failed.map((run) => placed(run, failureMark(run, source))),
          top,
          about.log,
        ),
      ],
      layout: { xaxis, yaxis, yaxis2: EDGES, shapes: floorLines(floors(part)) },
      marks,
      legend: [...styles.legend(part), ...floorLegend(floors(part)), ...marks, ...(reading ? [{ text: reading }] : [])],
    };
  });
  const notes = [isCut && `The axis is cut; values reach ${figure(high)}.`, lackingNote(some)];
  drawPanels(host, about, panels, { picture: { title: `${about.label} over time` }, notes });
  return { some, marks: [...floorLegend(floors(some)), ...panels.flatMap((panel) => panel.marks)] };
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
  const units = Object.entries(UNITS).filter(([name]) => runs.some((run) => perStep(run, name)));
  const unit = bindMenu($("#unit"), "unit", units, "step");
  const splitKeys = bindSplit($("#curves"));
  const styles = lineStyles(view.chosen, splitKeys);
  const sources = [
    loss && metricSource(loss),
    statistic ? layerSource(statistic, layer) : other && metricSource(other),
  ];
  if (!sources.every(Boolean)) $("#curves .pair").classList.add("stacked");
  const drawn = [$("#loss-panels"), $("#other-panels")].flatMap((host, i) => {
    host.hidden = !sources[i];
    return sources[i] ? drawCurve(host, sources[i], splitKeys, styles, unit) : [];
  });
  const lines = styles.legend(unique(drawn.flatMap(({ some }) => some)));
  drawLegend($("#curves .legend"), [...lines, ...drawn.flatMap(({ marks }) => marks)]);
}
