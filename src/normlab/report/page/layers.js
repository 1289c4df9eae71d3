// Per-layer statistics: against depth at one step, and as heat maps.

const HEAT_MAPS_AT_FIRST = 12;
const MOST_HEAT_ROWS = 200;
const grids = new Map();

function gridOf(run, name) {
  const packed = run.grids[name];
  if (!grids.has(packed)) {
    const [steps, edges, values] = packed.map(numbers);
    const depth = values.length / steps.length;
    const rows = Array.from(steps, (_, i) => values.subarray(i * depth, (i + 1) * depth));
    grids.set(packed, { steps, edges, depth, rows, ends: extent([values], facts.statistics[name].log) });
  }
  return grids.get(packed);
}

const digitsOf = (about) => (about.log ? 2 : 3);
const wholeTicks = (count) => (count <= 8 ? { dtick: 1 } : { tickformat: "d" });

function profileTrace(run, name, styles, relative, width) {
  const about = facts.statistics[name];
  const { steps, depth, rows } = gridOf(run, name);
  // The step that ends a diverged run has nothing to draw, so the one before it stands in.
  const usable = [...steps.keys()].filter((i) => rows[i].some((value) => drawable(value, about.log)));
  const row = usable.reduce(
    (best, i) => (Math.abs(steps[i] - state.at) < Math.abs(steps[best] - state.at) ? i : best),
    usable[0],
  );
  const layers =
    row === undefined ? [] : [...rows[row].keys()].filter((layer) => !about.sparse || !Number.isNaN(rows[row][layer]));
  return {
    mode: layers.length <= 16 ? "lines+markers" : "lines",
    x: layers.map((layer) => (relative ? layer / Math.max(1, depth - 1) : layer)),
    y: layers.map((layer) => (drawable(rows[row][layer], about.log) ? rows[row][layer] : null)),
    line: styles.line(run, width),
    marker: { size: 5 },
    opacity: run.steps < state.at ? 0.35 : 1,
    customdata: layers,
    meta: asText(run.label),
    hovertemplate: `%{meta}<br>step ${steps[row]}, layer %{customdata}: %{y:.${digitsOf(about)}~g}<extra></extra>`,
  };
}

// The axis stands still while the slider moves, unless a rare extreme would squeeze what is on show.
function steadyEnds(some, name, traces) {
  const { log } = facts.statistics[name];
  const size = ([low, high]) => (log ? Math.log10(high / low) : high - low);
  const now = extent(
    traces.map((trace) => trace.y),
    log,
  );
  const ever = extent(
    some.map((run) => gridOf(run, name).ends),
    log,
  );
  return size(now) * 4 > size(ever) ? ever : now;
}

function drawProfile(host, name, some, styles) {
  const about = facts.statistics[name];
  some = some.filter((run) => run.grids[name]);
  const panels = splitBy(some, state.split).map(([title, part]) => {
    const depths = unique(part.map((run) => gridOf(run, name).depth));
    const relative = depths.length > 1;
    const xaxis = relative
      ? axis("Relative depth (0: input side)", [0, 1], false, 0.02)
      : { ...axis("Layer (0: input side)", [0, depths[0] - 1], false, 0.02), ...wholeTicks(depths[0]) };
    return {
      title,
      xaxis,
      traces: part.map((run) => profileTrace(run, name, styles, relative, part.length > 6 ? 1.4 : 2)),
    };
  });
  const yaxis = axis(
    about.label,
    steadyEnds(
      some,
      name,
      panels.flatMap((panel) => panel.traces),
    ),
    about.log,
  );
  drawPanels(
    host,
    about,
    panels.map(({ title, traces, xaxis }) => ({ title, traces, layout: { xaxis, yaxis } })),
  );
}

const statisticMenu = () => Object.entries(facts.statistics).map(([name, about]) => [name, about.label]);

function drawDepth() {
  if (!showSection("depth", statisticMenu().length)) return;
  bindMenu($("#depth-first"), "first", statisticMenu(), "grad_norm", drawDepth);
  bindMenu($("#depth-second"), "second", statisticMenu(), "stream_grad_norm", drawDepth);
  bindSplit($("#depth"));
  const some = chosen();
  const kept = some.flatMap((run) =>
    [state.first, state.second].flatMap((name) => (run.grids[name] ? [...gridOf(run, name).steps] : [])),
  );
  const stops = unique(kept).sort((a, b) => a - b);
  // Until the slider is moved, or when it is at its end, it follows the newest step.
  const stop =
    state.step == null
      ? stops.length - 1
      : Math.max(
          0,
          stops.findLastIndex((step) => step <= state.step),
        );
  state.at = stops[stop];
  Object.assign($("#step"), { max: stops.length - 1, value: stop }).oninput = ({ target }) => {
    state.step = +target.value === stops.length - 1 ? null : stops[target.value];
    drawDepth();
  };
  $("#step-shown").value = state.at ?? "–";
  $("#depth-ended").textContent = some.some((run) => run.steps < state.at)
    ? "Faint lines are runs that ended before this step."
    : "";
  const styles = lineStyles(some, state.split);
  drawLegend($("#depth .legend"), some, styles);
  drawProfile($("#depth-first-panels"), state.first, some, styles);
  drawProfile($("#depth-second-panels"), state.second, some, styles);
}

// Where layers outnumber pixels, a row shows its highest layer. Math.max lets NaN win.
function heatRows({ depth, rows }) {
  const stride = Math.ceil(depth / MOST_HEAT_ROWS);
  const firsts = Array.from({ length: Math.ceil(depth / stride) }, (_, i) => i * stride);
  return firsts.map((first) => ({
    first,
    name: stride > 1 ? `highest of layers ${first}–${Math.min(first + stride, depth) - 1}` : `layer ${first}`,
    values: rows.map((row) => Math.max(...row.subarray(first, first + stride))),
  }));
}

function heatPanel(run, about, [low, high], lastStep) {
  const grid = gridOf(run, state.statistic);
  const rows = heatRows(grid);
  const scale = (value) => (about.log ? Math.log10(Math.max(value, low)) : value);
  const cells = (convert) => rows.map((row) => row.values.map((value, i) => convert(value, i, row)));
  const broken = (value) => !Number.isFinite(value) && !about.sparse;
  const common = {
    type: "heatmap",
    x: Array.from(grid.edges, (edge) => edge + 0.5),
    y: [...rows.map((row) => row.first - 0.5), grid.depth - 0.5],
    showscale: false,
  };
  const traces = [
    {
      ...common,
      z: cells((value) => (Number.isFinite(value) ? scale(value) : null)),
      zmin: scale(low),
      zmax: scale(high) + (low === high),
      colorscale: facts.heat.map((colour, i) => [i / (facts.heat.length - 1), colour]),
      text: cells((value, i, row) => `step ${grid.steps[i]}, ${row.name}: ${figure(value, digitsOf(about))}`),
      hoverinfo: "text",
    },
  ];
  if (rows.some((row) => row.values.some(broken))) {
    const colorscale = [0, 1].map((stop) => [stop, facts.notFinite]);
    traces.push({ ...common, z: cells((value) => (broken(value) ? 1 : null)), colorscale, hoverinfo: "skip" });
  }
  const end = grid.edges.at(-1) < lastStep / 4 ? grid.edges.at(-1) : lastStep;
  const layout = {
    xaxis: { ...axis("Step", [0.5, end + 0.5], false, 0), ...wholeTicks(end), showgrid: false },
    yaxis: { ...axis("Layer", [-0.5, grid.depth - 0.5], false, 0), ...wholeTicks(grid.depth), showgrid: false },
    plot_bgcolor: "#f6f7f9",
  };
  return { title: [dot(run), run.label, pill(run)], traces, layout };
}

function colourBar([low, high], log) {
  const share = (value) => (log ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low)) || 0;
  const labels = ticks([low, high], log).map((value) =>
    el("span", { style: `left: ${100 * share(value)}%` }, figure(value, 4)),
  );
  return el("div", { class: "scale", style: `background: linear-gradient(to right, ${facts.heat})` }, labels);
}

function drawHeat() {
  if (!showSection("heat", statisticMenu().length)) return;
  bindMenu($("#statistic"), "statistic", statisticMenu(), "grad_norm", drawHeat);
  const about = facts.statistics[state.statistic];
  const some = sorted(chosen()).filter((run) => run.grids[state.statistic]);
  const limit = state.heatMaps ?? HEAT_MAPS_AT_FIRST;
  const shown = some.length > limit ? sample(some, limit) : some;
  const ends = extent(
    shown.map((run) => gridOf(run, state.statistic).ends),
    about.log,
  );
  const lastStep = Math.max(...shown.map((run) => gridOf(run, state.statistic).edges.at(-1)));
  const across = shown.length === 4 || shown.length > 6 ? 4 : Math.min(shown.length, 3);
  const host = $("#heat-panels");
  drawPanels(
    host,
    about,
    shown.map((run) => heatPanel(run, about, ends, lastStep)),
    { across },
  );
  $(".scale", host)?.remove();
  if (shown.length) $(".definition", host).after(colourBar(ends, about.log));
  Object.assign($("#more-heat"), {
    hidden: shown.length === some.length,
    textContent: `${shown.length} of ${some.length} runs: show more`,
  });
  $("#more-heat").onclick = () => {
    state.heatMaps = 2 * limit;
    drawHeat();
  };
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

function drawLayers() {
  drawDepth();
  drawHeat();
}
