// The final loss against depth or another number, and against the learning rate.

const SWEPT_AXES = new Map(Object.entries({ lr: "Learning rate", depth: "Depth (layers)", width: "Width" }));
const MOST_SWEEP_PANELS = 24;
const hasLoss = (run) => run.outcome !== "diverged" && run.loss != null;
const numberOf = (run, key) => asNumber(setting(run, key));

function sweptAxis(key, all) {
  const values = ascending(unique(all));
  const log = values[0] > 0;
  const ends = extent([values], log);
  const tickvals = values.length <= 8 ? values : ticks(ends, log, 6);
  const ticktext = tickvals.map((value) => `${Number.isInteger(value) ? value : +value.toPrecision(3)}`);
  return { ...axis(SWEPT_AXES.get(key) ?? key, ends, log, 0.07), dtick: undefined, tickvals, ticktext };
}

// The mean over the seeds and the half width of its 95% t interval, as in the tables.
function sweepPoint(seeds, key, flattered) {
  const losses = seeds.filter(hasLoss).map((run) => run.loss);
  const [n, y] = [losses.length, losses.length ? mean(losses) : null];
  const reach =
    n > 1 && !flattered.has(seeds[0])
      ? facts.tQuantiles[n - 2] * Math.sqrt(mean(losses.map((loss) => (loss - y) ** 2)) / (n - 1))
      : null;
  const count = (outcome) => seeds.filter((run) => ending(run) === outcome).length;
  return { seeds, x: numberOf(seeds[0], key), y, reach, n, learned: count("learned"), diverged: count("diverged") };
}

// The choice of a rate, as in comparisons/rates.py. It is made here because the reader's filter decides the rates on offer.
const seedOf = (run) => setting(run, "seed");
const cappedAt = (rate, seed) => rate.find((run) => seedOf(run) === seed)?.cappedLoss;
const lowest = (rates, rank) => rates.toSorted((a, b) => rank(a) - rank(b))[0];
const chosenBy = (seeds, rates) => lowest(rates, (rate) => mean(seeds.map((seed) => cappedAt(rate, seed))));
const withLosses = (tried) => tried.filter((rate) => rate.some(hasLoss));
const completeSeeds = (rates) =>
  (valuesOf("seed") ?? [undefined]).filter((seed) => rates.every((rate) => Number.isFinite(cappedAt(rate, seed))));

function bestOf(tried) {
  const rates = withLosses(tried);
  const complete = completeSeeds(rates);
  if (complete.length) return chosenBy(complete, rates);
  return lowest(rates, (rate) => mean(rate.map((run) => run.cappedLoss).filter(Number.isFinite)));
}

// Each seed's run at the rate that other seeds chose. Null if there are too few seeds for that.
function heldOut(tried) {
  const rates = withLosses(tried);
  if (rates.length < 2) return rates[0] ?? tried[0];
  const complete = completeSeeds(rates);
  const judged = complete.length ? bestOf(rates).filter((run) => !complete.includes(seedOf(run))) : [];
  for (const [place, seed] of complete.length < 3 ? [] : complete.entries()) {
    const following = [...complete.slice(place + 1), ...complete.slice(0, place)];
    judged.push(chosenBy(following.slice(0, following.length >> 1), rates).find((run) => seedOf(run) === seed));
  }
  return judged.length ? judged : null;
}

function lossLine(points, styles) {
  const [run] = points[0].seeds;
  const colour = styles.colour(run);
  const hover = ({ seeds, y, reach }) =>
    `${asText(titleOf(seeds[0], swept))}<br>loss ${nats(y)}${reach == null ? "" : ` ± ${nats(reach)}`}; ` +
    outcomeCounts(seeds);
  return {
    name: "loss",
    mode: "lines+markers",
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    line: styles.line(run),
    marker: {
      size: 8,
      color: points.map(({ seeds, learned }) => (learned === seeds.length ? colour : theme.paper)),
      line: { color: colour, width: 1.5 },
    },
    error_y: { array: points.map((point) => point.reach), color: colour, thickness: 1, width: 3 },
    hovertext: points.map(hover),
    hoverinfo: "text",
  };
}

// An interval over two seeds is 13 times their range, and may not flatten the lines.
function lossRange(some, points) {
  const [low, high] = extent([some.filter(hasLoss).map((run) => run.loss), some.map((run) => run.floor)]);
  const ends = points.filter((point) => point.reach).flatMap(({ y, reach }) => [y - reach, y + reach]);
  const [least, most] = extent([[low, high], ends]);
  return [Math.max(least, low - (high - low) / 2), Math.min(most, high + (high - low) / 2)];
}

// Diverged runs get a strip of their own above the plot, with a row for each line.
function divergedStrip(lines, styles, rows) {
  const dead = lines.map((points) => points.filter((point) => point.diverged)).filter((points) => points.length);
  const crosses = dead.flatMap((points, y) =>
    points.map(({ seeds, x, diverged }) => ({
      x,
      y,
      colour: styles.colour(seeds[0]),
      lines: [titleOf(seeds[0], swept), `${diverged} diverged`],
    })),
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
  let some = view.chosen.filter((run) => run.ended && facts.keys.includes(key) && Number.isFinite(numberOf(run, key)));
  const along = atBestRate ? [key, "lr"] : [key];
  const rest = swept.filter((other) => !along.includes(other));
  // Runs that chose their own rate give no interval.
  const flattered = new Set();
  if (atBestRate) {
    some = groupsOf(some, [key, ...rest]).flatMap((part) => {
      const tried = groupsOf(part, ["lr"]);
      const judged = heldOut(tried);
      if (!judged) bestOf(tried).forEach((run) => flattered.add(run));
      return judged ?? bestOf(tried);
    });
  }
  const others = distinguishing(some, rest);
  // A setting that follows from the x axis, such as a rate that a method prescribes, is no sweep of it.
  host.hidden = !groupsOf(some, others).some((series) => kindsOf(series, [key]) > 1);
  if (host.hidden) return;
  const panelKeys = fitting(some, distinguishing(some, rest, colourKey ? [colourKey] : []), MOST_SWEEP_PANELS);
  const parts = groupsOf(some, panelKeys).map((part) => ({
    part,
    lines: groupsOf(part, others).map((series) =>
      groupsOf(series, [key]).map((seeds) => sweepPoint(seeds, key, flattered)),
    ),
  }));
  host.classList.toggle("wide", parts.length > 1);
  const styles = lineStyles(some, [...along, ...panelKeys], colourKey);
  const points = parts.flatMap(({ lines }) => lines.flat());
  const label = `${facts.lossLabel}${atBestRate ? " at the best rate" : ""}`;
  const xaxis = sweptAxis(
    key,
    points.map((point) => point.x),
  );
  const yaxis = axis(label, lossRange(some, points), false, 0.06);
  const rows = Math.max(...parts.map(({ lines }) => lines.filter((line) => line.some((one) => one.diverged)).length));
  const panels = parts.map(({ part, lines }) => {
    const traces = lines.map((line) => lossLine(line, styles));
    const layout = { xaxis, yaxis, shapes: floorLines(part.map((run) => run.floor)) };
    if (key === "lr") traces.push(bestRateMarks(lines, styles));
    if (rows) {
      const { trace, yaxis2, shape, domain } = divergedStrip(lines, styles, rows);
      traces.push(trace);
      Object.assign(layout, { yaxis: { ...yaxis, domain }, yaxis2, shapes: [...layout.shapes, shape] });
    }
    return { id: describe(part[0], panelKeys), title: titleOf(part[0], panelKeys), traces, layout };
  });
  const seeds = points.filter((point) => point.reach != null).map((point) => point.n);
  const legend = [
    ...styles.legend,
    ...floorLegend(some.map((run) => run.floor)),
    seeds.length > 0 && {
      sign: "⌶",
      symbol: "line-ns",
      text: `mean ± 95% t interval over ${span(seeds)} seeds`,
    },
    points.some((one) => one.n && one.learned < one.seeds.length) && {
      sign: "○",
      symbol: "circle-open",
      text: "a seed did not learn, or blew up",
    },
    key === "lr" && { sign: "◇", symbol: "diamond-open", text: "best rate" },
    rows > 0 && { ...FAILURES.diverged, text: "diverged, so no loss" },
  ].filter(Boolean);
  drawLegend($(".legend", host), legend);
  const title = `${label} against ${(SWEPT_AXES.get(key) ?? key).toLowerCase()}`;
  fill($("h3", host), title);
  drawPanels($(".plots", host), null, panels, { picture: { title, legend } });
}

function bestRateMarks(lines, styles) {
  const marks = lines.flatMap((points) => {
    const best = bestOf(points.map((point) => point.seeds));
    return points
      .filter((point) => point.seeds === best)
      .map(({ x, y }) => ({ x, y, colour: styles.colour(best[0]), lines: [] }));
  });
  return { name: "best rate", ...markers(marks, { size: 15, symbol: "diamond-open" }), hoverinfo: "skip" };
}

function drawAgainst() {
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
  const rate = bindMenu($("#against-rate"), "rate", x && swept.includes("lr") ? rates : [], "best");
  const method = swept.find((key) => key !== x && (key !== "lr" || rate !== "best"));
  drawLossAgainst($("#against-depth"), x, method ?? null, rate === "best");
  const lines = bindMenu($("#against-lines"), "lines", swept.includes("lr") ? menu(besideRate) : [], scale);
  drawLossAgainst($("#against-lr"), "lr", lines ?? null, false);
  // A menu stays in reach although its present choice has nothing to draw.
  const hasChoice = ["x", "rate", "lines"].some(read);
  showSection("against", !$("#against-depth").hidden || !$("#against-lr").hidden || (hasChoice && swept.length));
}
