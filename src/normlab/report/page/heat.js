// Per-layer statistics as heat maps of layer by step, with the findings marked.

const HEAT_MAPS_AT_FIRST = 12;
const MOST_HEAT_ROWS = 200;

// Where layers outnumber pixels, a row shows its highest layer. Math.max lets NaN win.
function heatRows({ depth, rows }, sparse) {
  const stride = Math.ceil(depth / MOST_HEAT_ROWS);
  const firsts = Array.from({ length: Math.ceil(depth / stride) }, (_, i) => i * stride);
  const highest = (values) => Math.max(...(sparse ? values.filter((value) => !Number.isNaN(value)) : values));
  return firsts.map((first) => ({
    first,
    name: stride > 1 ? `highest of layers ${first}–${Math.min(first + stride, depth) - 1}` : `layer ${first}`,
    values: rows.map((row) => highest(row.subarray(first, first + stride))),
  }));
}

// The columns as {end, row}. One with no row covers steps at which nothing was measured.
const heatColumns = ({ starts, ends }) =>
  [...ends].flatMap((end, row) => [
    ...(row && starts[row] > ends[row - 1] ? [{ end: starts[row] }] : []),
    { end, row },
  ]);

// A box around each run of neighbouring layers in which the finding began.
function findingBoxes({ step, firstLayers }, halfWidth) {
  const stretches = groupBy([...firstLayers.entries()], ([i, layer]) => layer - i);
  return [...stretches.values()].flatMap((stretch) =>
    // Black under white shows on every colour of the map.
    [
      { color: "#000", width: 3.5 },
      { color: "#fff", width: 1.5 },
    ].map((line) => ({
      type: "rect",
      x0: step - halfWidth,
      x1: step + halfWidth,
      y0: stretch[0][1] - 0.5,
      y1: stretch.at(-1)[1] + 0.5,
      line,
    })),
  );
}

function heatPanel(run, name, [low, high], [firstStep, lastStep]) {
  const about = facts.statistics[name];
  const grid = gridOf(run, name);
  const [rows, columns] = [heatRows(grid, about.sparse), heatColumns(grid)];
  const scale = (value) => (about.log ? Math.log10(value) : value);
  const cells = (convert) =>
    rows.map((layers) => columns.map(({ row }) => (row == null ? null : convert(layers.values[row], row, layers))));
  const broken = (value) => !Number.isFinite(value) && !about.sparse;
  const common = {
    type: "heatmap",
    x: [grid.starts[0], ...columns.map(({ end }) => end)].map((edge) => edge + 0.5),
    y: [...rows.map((row) => row.first - 0.5), grid.depth - 0.5],
    showscale: false,
  };
  const describeCell = (value, row, layers) =>
    Number.isFinite(value) || broken(value)
      ? `step ${grid.steps[row]}, ${layers.name}: ${figure(value, digitsOf(about))}`
      : null;
  const traces = [
    {
      ...common,
      z: cells((value) => (drawable(value, about.log) ? scale(value) : null)),
      zmin: scale(low),
      zmax: scale(high) + (low === high),
      colorscale: facts.heat.map((colour, i) => [i / (facts.heat.length - 1), colour]),
      text: cells(describeCell),
      hoverinfo: "text",
    },
  ];
  const apart = [
    { name: "not finite", text: "red: not finite", colour: facts.notFinite, holds: broken },
    { name: "zero", text: "grey: exactly 0", colour: facts.zero, holds: (value) => about.log && value === 0 },
  ].filter(({ holds }) => rows.some((row) => row.values.some(holds)));
  for (const { name, colour, holds } of apart) {
    const [z, colorscale] = [cells((value) => (holds(value) ? 1 : null)), [0, 1].map((stop) => [stop, colour])];
    traces.push({ ...common, name, z, colorscale, hoverinfo: "skip" });
  }
  const marks = run.findings.map(({ step, text }) => ({ x: step, y: 1, colour: theme.ink, lines: [text] }));
  if (marks.length) {
    traces.push({ name: "findings", yaxis: "y2", ...markers(marks, { size: 11, symbol: "triangle-down" }) });
  }
  const own = Math.max(run.steps, grid.ends.at(-1));
  const end = own < lastStep / 4 ? own : Math.max(own, lastStep);
  const seenHere = run.findings.filter((found) => facts.findingStatistics[found.kind]?.includes(name));
  const stacks = stackMarks(run.stacks, "y");
  const boxes = seenHere.flatMap((found) => findingBoxes(found, Math.max(0.5, (end - firstStep) / 90)));
  const layout = {
    xaxis: { ...axis("Step", [firstStep + 0.5, end + 0.5], false, 0), whole: true, showgrid: false },
    yaxis: { ...axis("Layer", [-0.5, grid.depth - 0.5], false, 0), whole: true, showgrid: false },
    yaxis2: EDGES,
    shapes: [...boxes, ...stacks.shapes],
    annotations: stacks.annotations,
    plot_bgcolor: theme.wash,
  };
  const findings = run.findings.map((found) => `${found.kind}, step ${found.step}`).join("; ");
  return {
    id: run.id,
    title: `${runTitle(run)}: ${ending(run)}${findings && ` (▼ ${findings})`}`,
    caption: [dot(run), runTitle(run), pill(run), findings ? el("small", {}, `▼ ${findings}`) : null],
    traces,
    layout,
    legend: apart.map(({ text }) => ({ text })),
  };
}

function colourBar([low, high], log) {
  const share = (value) => (log ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low)) || 0;
  const labels = ticks([low, high], log).map((value) =>
    el("span", { style: `left: ${100 * share(value)}%` }, figure(value, 4)),
  );
  return el("div", { class: "scale", style: `background: linear-gradient(to right, ${facts.heat})` }, labels);
}

// A few runs in the table's order, taken in turn from each method and outcome, and from new settings first.
function sample(some, limit) {
  const turn = new Map();
  for (const kind of groupBy(some, (run) => `${run.colour} ${ending(run)}`).values()) {
    const groups = [...groupBy(kind, (run) => run.group).values()];
    groups.forEach((seeds, i) => seeds.forEach((run, j) => turn.set(run, i + j * some.length)));
  }
  const picked = [...some].sort((a, b) => turn.get(a) - turn.get(b)).slice(0, limit);
  return some.filter((run) => picked.includes(run));
}

function drawHeatMaps(host, more, name) {
  const about = facts.statistics[name];
  const some = sorted(view.chosen).filter((run) => run.grids[name]);
  const limit = Math.max(HEAT_MAPS_AT_FIRST, +read("maps") || 0);
  // The run whose finding was clicked comes first.
  const picked = some.filter((run) => run.id === read("run"));
  const shown = unique([...picked, ...sample(some, limit)]).slice(0, limit);
  const ranges = shown.map((run) => gridOf(run, name).range);
  const ends = extent(ranges, about.log);
  const panels = shown.map((run) => heatPanel(run, name, ends, stepRange(shown)));
  const levels = ticks(ends, about.log);
  const picture = {
    title: `${about.label}, layer by step`,
    colourBar: {
      title: { text: asText(about.label), side: "right" },
      tickvals: about.log ? levels.map(Math.log10) : levels,
      ticktext: levels.map((level) => figure(level, 4)),
    },
  };
  const across = shown.length === 4 || shown.length > 6 ? 4 : Math.min(shown.length, 3);
  drawPanels(host, about, panels, { across, picture, notes: [lackingNote(some)] });
  $(".scale", host)?.remove();
  if (shown.length) $(".definition", host).after(colourBar(ends, about.log));
  Object.assign(more, {
    hidden: shown.length === some.length,
    textContent: `${shown.length} of ${some.length} runs: show more`,
    onclick: () => update({ maps: 2 * limit }),
  });
}

function drawHeat() {
  if (!showSection("heat", statisticMenu().length)) return;
  const name = bindMenu($("#statistic"), "statistic", statisticMenu(), "grad_norm");
  drawHeatMaps($("#heat-panels"), $("#more-heat"), name);
}
