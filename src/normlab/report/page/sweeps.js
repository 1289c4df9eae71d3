// The final loss against a swept number, and the learning-rate frontier.

const SWEPT_AXES = { lr: "Learning rate", depth: "Depth (layers)" };
const hasLoss = (run) => run.outcome !== "diverged" && run.loss != null;

function sweptAxis(key, some) {
  const values = unique(some.map((run) => run[key])).sort((a, b) => a - b);
  const ends = extent([values], true);
  const tickvals = values.length <= 8 ? values : ticks(ends, true, 6);
  const ticktext = tickvals.map((value) => `${key === "lr" ? +value.toPrecision(3) : value}`);
  return { ...axis(SWEPT_AXES[key], ends, true, 0.07), dtick: undefined, tickvals, ticktext };
}

function lossLine(series, key, styles) {
  const [run] = series;
  const cells = [...groupBy(series, (one) => one[key])].sort(([a], [b]) => a - b);
  const losses = cells.map(([, seeds]) => seeds.filter(hasLoss).map((one) => one.loss));
  const y = losses.map((values) => (values.length ? mean(values) : null));
  const survivors = cells.map(([, seeds]) => seeds.filter((one) => one.outcome === "learned").length);
  const reach = (pick) => losses.map((values, i) => (values.length ? Math.abs(pick(...values) - y[i]) : 0));
  return {
    mode: "lines+markers",
    x: cells.map(([x]) => x),
    y,
    line: styles.line(run),
    marker: {
      size: 8,
      color: cells.map(([, seeds], i) => (survivors[i] === seeds.length ? run.colour : "#fff")),
      line: { color: run.colour, width: 1.5 },
    },
    error_y: { array: reach(Math.max), arrayminus: reach(Math.min), color: run.colour, thickness: 1, width: 0 },
    hovertext: cells.map(
      ([, seeds], i) =>
        `${asText(describe(seeds[0], swept))}<br>loss ${nats(y[i])}; ${survivors[i]} of ${seeds.length} learned`,
    ),
    hoverinfo: "text",
  };
}

function drawAgainstKey(host, key) {
  // Where the colour stands for this very setting, a line through all its values has none.
  const plain = (run) => (key === facts.colourKey ? { ...run, colour: INK } : run);
  const some = chosen()
    .filter((run) => run.ended && run[key] > 0)
    .map(plain);
  const others = distinguishing(
    some,
    swept.filter((other) => other !== key),
  );
  // A setting that follows from the x axis, such as a rate that a method prescribes, is no sweep of it.
  const series = (part) => [...groupBy(part, (run) => describe(run, others)).values()];
  host.hidden = !series(some).some((one) => unique(one.map((run) => run[key])).length > 1);
  if (host.hidden) return;
  const split = facts.splitBesides[key];
  host.classList.toggle("wide", splitBy(some, split).length > 1);
  const styles = lineStyles(some, key, split);
  const floors = some.map((run) => run.floor);
  const [low, highest] = extent([some.filter(hasLoss).map((run) => run.loss), floors]);
  const row = (highest - low || 1) * 0.06;
  const panels = splitBy(some, split).map(([title, part]) => {
    const dead = series(part)
      .map((one) => one.filter((run) => run.outcome === "diverged"))
      .filter((one) => one.length);
    const crosses = dead.flatMap((one, i) =>
      [...groupBy(one, (run) => run[key])].map(([x, seeds]) => ({
        run: seeds[0],
        x,
        y: highest + row * (i + 2),
        lines: [describe(seeds[0], swept), `${seeds.length} diverged`],
      })),
    );
    const traces = [
      ...series(part).map((one) => lossLine(one, key, styles)),
      markers(crosses, { size: 11, symbol: "x" }),
    ];
    return { title, traces, part, top: Math.max(highest, ...crosses.map((cross) => cross.y)) };
  });
  const top = Math.max(...panels.map((panel) => panel.top));
  const yaxis = axis(facts.lossLabel, [low, top], false, 0.06);
  const lines = (part) => ({ shapes: floorLines(part.map((run) => run.floor)) });
  const edge = highest + row;
  if (top > highest) yaxis.tickvals = ticks([yaxis.range[0], edge], false);
  // The crosses get a strip of their own, so that their height is not read as a loss.
  const withStrip = ({ shapes }) => ({
    shapes: [
      ...shapes,
      {
        type: "rect",
        xref: "paper",
        x0: 0,
        x1: 1,
        y0: edge,
        y1: yaxis.range[1],
        fillcolor: "#f1f2f4",
        line: { width: 0 },
        layer: "below",
      },
    ],
    annotations: [
      { xref: "paper", x: 0.5, yref: "paper", y: 1, text: "diverged", showarrow: false, font: { color: SOFT } },
    ],
  });
  drawLegend($(".legend", host), some, styles, { floors: floorLevels(floors) });
  drawPanels(
    $(".plots", host),
    null,
    panels.map(({ title, traces, part }) => ({
      title,
      traces,
      layout: { xaxis: sweptAxis(key, some), yaxis, ...(top > highest ? withStrip(lines(part)) : lines(part)) },
    })),
  );
}

function drawAgainst() {
  showSection("against", true);
  const hosts = Object.keys(SWEPT_AXES).map((key) => [$(`#against-${key}`), key]);
  for (const [host, key] of hosts) drawAgainstKey(host, key);
  showSection(
    "against",
    hosts.some(([host]) => !host.hidden),
  );
}

function drawFrontier() {
  const some = chosen();
  const rows = facts.frontier.filter((row) => row.runs.some((index) => some.includes(runs[index])));
  if (!showSection("frontier", rows.length)) return;
  const points = (pick) =>
    rows.flatMap((row, y) =>
      pick(row)
        .filter(Boolean)
        .map((x) => ({ run: row, x, y, lines: [row.label, `lr ${figure(x)}`, row.text] })),
    );
  const spans = rows.map((row, y) => ({
    mode: "lines",
    x: [row.learned, row.collapsed],
    y: [y, y],
    line: { color: faded(row.colour, 0.35), width: 7 },
    hoverinfo: "skip",
  }));
  const traces = [
    ...spans,
    markers(
      points((row) => row.runs.map((index) => runs[index].lr)),
      { size: 5, color: "#9aa3af" },
    ),
    markers(
      points((row) => [row.learned]),
      { size: 12 },
    ),
    markers(
      points((row) => [row.collapsed]),
      { size: 12, symbol: "x" },
    ),
  ];
  const side = (texts) => ({
    ...axis("", [rows.length - 0.5, -0.5], false, 0),
    tickvals: [...rows.keys()],
    ticktext: texts.map(asText),
    ticks: "",
    showline: false,
    ticklabelstandoff: 6,
  });
  const layout = {
    xaxis: sweptAxis(
      "lr",
      rows.flatMap((row) => row.runs.map((index) => runs[index])),
    ),
    yaxis: side(rows.map((row) => row.label)),
    yaxis2: {
      ...side(rows.map((row) => row.text)),
      overlaying: "y",
      side: "right",
      showgrid: false,
      tickmode: "array",
    },
  };
  // Plotly draws an axis only if a trace uses it.
  traces.push({ x: [], y: [], yaxis: "y2" });
  drawPanels($("#frontier-panels"), null, [{ traces, layout }], { height: 60 + 24 * rows.length });
}
