// The final loss against depth or another number, and against the learning rate.

const SWEPT_AXES = new Map(Object.entries({ lr: "Learning rate", depth: "Depth (layers)", width: "Width" }));
const MOST_SWEEP_PANELS = 24;
const NOT_ALL_LEARNED = { sign: "○", symbol: "circle-open", text: "a seed did not learn, or blew up" };
const numberOf = (run, key) => asNumber(setting(run, key));

function sweptAxis(key, all) {
  const values = ascending(unique(all));
  const log = values[0] > 0;
  return { ...axis(SWEPT_AXES.get(key) ?? key, extent([values], log), log, 0.07), tried: values };
}

function lossLine(points, styles) {
  const [{ run }] = points;
  const colour = styles.colour(run);
  const hover = ({ title, y, reach, outcomes }) =>
    `${asText(title)}<br>loss ${nats(y)}${reach == null ? "" : ` ± ${nats(reach)}`}; ${outcomes}`;
  return {
    name: "loss",
    mode: "lines+markers",
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    line: styles.line(run),
    marker: {
      size: 8,
      color: points.map(({ allLearned }) => (allLearned ? colour : theme.paper)),
      line: { color: colour, width: 1.5 },
    },
    error_y: { array: points.map((point) => point.reach), color: colour, thickness: 1, width: 3 },
    hovertext: points.map(hover),
    hoverinfo: "text",
  };
}

// An interval over two seeds is 13 times their range, and may not flatten the lines.
function lossRange(points) {
  const [low, high] = extent(points.flatMap(({ seeds }) => runsAt(seeds).map((run) => [run.loss, run.floor])));
  const ends = points.filter((point) => point.reach).flatMap(({ y, reach }) => [y - reach, y + reach]);
  const [least, most] = extent([[low, high], ends]);
  return [Math.max(least, low - (high - low) / 2), Math.min(most, high + (high - low) / 2)];
}

// Diverged runs get a strip of their own above the plot, with a row for each line.
function divergedStrip(lines, styles, rows) {
  const dead = lines.map((points) => points.filter((point) => point.diverged)).filter((points) => points.length);
  const crosses = dead.flatMap((points, y) =>
    points.map(({ run, x, title, outcomes }) => ({ x, y, colour: styles.colour(run), lines: [title, outcomes] })),
  );
  const bottom = 1 - Math.min(0.3, 0.03 + 0.05 * rows);
  const box = { type: "rect", xref: "paper", yref: "paper", x0: 0, x1: 1, y0: bottom, y1: 1 };
  return {
    trace: { name: "diverged", yaxis: "y2", ...markers(crosses, { size: 11, symbol: "x" }) },
    yaxis2: { domain: [bottom, 1], range: [-0.7, rows - 0.3], fixedrange: true, visible: false },
    shape: { ...box, fillcolor: theme.grid, line: { width: 0 }, layer: "below" },
    domain: [0, bottom - 0.02],
  };
}

// A colour for each value of `colourKey`, and a panel for each of the other settings' values as far as they fit.
function drawLossAgainst(host, key, colourKey, atBestRate) {
  const along = atBestRate ? [key, "lr"] : [key];
  const rest = swept.filter((other) => !along.includes(other));
  const points = (atBestRate ? facts.bestRatePoints : facts.points)
    .filter(({ covers }) => facts.keys.includes(key) && runsAt(covers).some((run) => view.chosen.includes(run)))
    .map((point) => {
      // Its first seed stands for its settings.
      const run = runs[point.seeds[0]];
      const title = [
        titleOf(
          run,
          swept.filter((one) => one !== "lr"),
        ),
        point.rates && `lr=${point.rates}`,
      ];
      return { ...point, run, x: numberOf(run, key), title: title.filter(Boolean).join(", ") };
    })
    .filter((point) => Number.isFinite(point.x));
  const pointOf = new Map(points.map((point) => [point.run, point]));
  const some = [...pointOf.keys()];
  const others = distinguishing(some, rest);
  // A setting that follows from the x axis, such as a rate that a method prescribes, is no sweep of it.
  host.hidden = !groupsOf(some, others).some((series) => kindsOf(series, [key]) > 1);
  if (host.hidden) return;
  const panelKeys = fitting(some, distinguishing(some, rest, colourKey ? [colourKey] : []), MOST_SWEEP_PANELS);
  const parts = groupsOf(some, panelKeys).map((part) => ({
    part,
    lines: groupsOf(part, others).map((series) => inOrder(series, [key]).map((run) => pointOf.get(run))),
  }));
  host.classList.toggle("wide", parts.length > 1);
  const styles = lineStyles(some, [...along, ...panelKeys], colourKey);
  const label = `${facts.lossLabel}${atBestRate ? " at the best rate" : ""}`;
  const xaxis = sweptAxis(
    key,
    points.map((point) => point.x),
  );
  const yaxis = axis(label, lossRange(points), false, 0.06);
  const rows = Math.max(...parts.map(({ lines }) => lines.filter((line) => line.some((one) => one.diverged)).length));
  const legendOf = (points) => {
    const drawn = points.map((point) => point.run);
    const seeds = points.filter((point) => point.reach != null).map((point) => point.n);
    return [
      ...styles.legend(drawn),
      ...floorLegend(drawn.map((run) => run.floor)),
      seeds.length > 0 && { sign: "⌶", symbol: "line-ns", text: `mean ± 95% t interval over ${span(seeds)} seeds` },
      points.some((one) => one.n && !one.allLearned) && NOT_ALL_LEARNED,
      key === "lr" && points.some((one) => one.isBestRate) && { sign: "◇", symbol: "diamond-open", text: "best rate" },
      points.some((one) => one.diverged) && { ...FAILURES.diverged, text: "diverged, so no loss" },
    ].filter(Boolean);
  };
  const panels = parts.map(({ part, lines }) => {
    const traces = lines.map((line) => lossLine(line, styles));
    const layout = { xaxis, yaxis, shapes: floorLines(part.map((run) => run.floor)) };
    if (key === "lr") traces.push(bestRateMarks(lines.flat(), styles));
    if (rows) {
      const { trace, yaxis2, shape, domain } = divergedStrip(lines, styles, rows);
      traces.push(trace);
      Object.assign(layout, { yaxis: { ...yaxis, domain }, yaxis2, shapes: [...layout.shapes, shape] });
    }
    const legend = legendOf(lines.flat());
    return { id: describe(part[0], panelKeys), title: groupTitle(part, panelKeys), traces, layout, legend };
  });
  drawLegend($(".legend", host), legendOf(points));
  const notes = [
    points.some(({ y, reach }) => y - reach < yaxis.range[0] || y + reach > yaxis.range[1]) &&
      "A bar with no cap extends beyond the axis.",
    outsideNote("point", runsAt(points.flatMap((point) => point.covers)), view.chosen),
  ];
  // A setting with one value left has no panel and no dash to name it.
  const fixed = rest.filter((other) => kindsOf(some, [other]) === 1 && setting(some[0], other) !== "-");
  const title = [`${label} against ${(SWEPT_AXES.get(key) ?? key).toLowerCase()}`, titleOf(some[0], fixed)]
    .filter(Boolean)
    .join(": ");
  fill($("h3", host), title);
  drawPanels($(".plots", host), null, panels, { picture: { title }, notes });
}

function bestRateMarks(points, styles) {
  const best = points.filter((point) => point.isBestRate);
  const marks = best.map(({ x, y, run }) => ({ x, y, colour: styles.colour(run), lines: [] }));
  return { name: "best rate", ...markers(marks, { size: 15, symbol: "diamond-open" }), hoverinfo: "skip" };
}

function drawAgainst() {
  const wasShown = !$("#against").hidden;
  // Plots need a width, so the section is shown while they are drawn.
  showSection("against", true);
  const menu = (keys) => keys.map((key) => [key, key]);
  const besideRate = swept.filter((key) => key !== "lr");
  const scale = ["depth", "width", "size"].find((key) => swept.includes(key));
  const numeric = besideRate.filter((key) => valuesOf(key).map(asNumber).filter(Number.isFinite).length > 1);
  const x = bindMenu($("#against-x"), "x", menu(numeric), scale);
  const rates = [
    ["best", "the best for each point"],
    ["each", "each one apart"],
  ];
  // Who has left out some rates wants the loss at the others.
  const lacksARate = ({ covers }) => {
    const left = runsAt(covers).filter((run) => view.chosen.includes(run));
    return left.length > 0 && kindsOf(left, ["lr"]) < kindsOf(runsAt(covers), ["lr"]);
  };
  const preferred = facts.bestRatePoints.some(lacksARate) ? "each" : "best";
  const rate = bindMenu($("#against-rate"), "rate", x && swept.includes("lr") ? rates : [], preferred);
  const method = swept.find((key) => key !== x && (key !== "lr" || rate !== "best"));
  drawLossAgainst($("#against-depth"), x, method ?? null, rate === "best");
  const lines = bindMenu($("#against-lines"), "lines", swept.includes("lr") ? menu(besideRate) : [], scale);
  drawLossAgainst($("#against-lr"), "lr", lines ?? null, false);
  // A menu stays in reach although its choice has nothing to draw, and so does the section while a filter is typed.
  const stays = (["x", "rate", "lines"].some(read) && swept.length) || (wasShown && view.chosen.length < runs.length);
  const hasPlot = !$("#against-depth").hidden || !$("#against-lr").hidden;
  $("#against > .empty").hidden = hasPlot;
  showSection("against", hasPlot || stays);
}
