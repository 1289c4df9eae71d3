// Statistics over time, with a band over seeds and a mark where a run failed.

const LOSSES = ["loss", "gap", "val_loss"];

function median(values) {
  const ordered = [...values].sort((a, b) => a - b);
  return (ordered[(ordered.length - 1) >> 1] + ordered[ordered.length >> 1]) / 2;
}

function pointsOf(run, name) {
  const [steps, middle, low, high] = run.curves[name].parts.map(numbers);
  return Array.from(steps, (step, i) => ({ step, middle: middle[i], low: low[i], high: high[i] }));
}

function band(seeds, name) {
  const byStep = groupBy(
    seeds.flatMap((run) => pointsOf(run, name)),
    (point) => point.step,
  );
  const x = [...byStep.keys()].sort((a, b) => a - b);
  const over = (part, reduce) => x.map((step) => reduce(byStep.get(step).map((point) => point[part])));
  // A seed that died keeps its last value, or the line would jump to the survivors' and flatter the method.
  const ends = seeds.filter((run) => run.failure).flatMap((run) => pointsOf(run, name).slice(-1));
  const counted = (step) => [...byStep.get(step), ...ends.filter((end) => end.step < step)];
  return {
    seeds,
    x,
    middle: x.map((step) => median(counted(step).map((point) => point.middle))),
    low: over("low", (values) => Math.min(...values)),
    high: over("high", (values) => Math.max(...values)),
  };
}

function bandTraces({ seeds, x, middle, low, high }, styles, log) {
  const [run] = seeds;
  const label = seeds.length > 1 ? `${describe(run, swept)} (${seeds.length} seeds)` : run.label;
  const shade = {
    name: "band",
    mode: "lines",
    x: [...x, ...x.toReversed()],
    y: [...high, ...low.map((value, i) => (drawable(value, log) ? value : middle[i])).reverse()],
    fill: "toself",
    fillcolor: faded(run.colour, 0.13),
    line: { color: faded(run.colour, 0.4), width: 0.7, simplify: false },
    hoverinfo: "skip",
  };
  const line = {
    name: "median",
    mode: x.length < 20 ? "lines+markers" : "lines",
    x,
    y: middle,
    line: styles.line(run),
    customdata: low.map((value, i) => [value, high[i]]),
    meta: asText(label),
    hovertemplate: "%{meta}<br>step %{x:d}: %{y:.3~g} (%{customdata[0]:.3~g} to %{customdata[1]:.3~g})<extra></extra>",
  };
  return [shade, line];
}

function failureMarks(some, name, [low, high]) {
  const points = some
    .filter((run) => run.failure)
    .map((run) => {
      const own = pointsOf(run, name);
      const near = own.findLast((point) => point.step <= run.failure.step) ?? own[0];
      const y = (run.failure.kind === "diverged" ? near?.high : near?.middle) ?? high;
      return { run, x: run.failure.step, y: Math.max(low, Math.min(y, high)), lines: [run.label, run.failure.text] };
    });
  const symbol = points.map(({ run }) => MARKS[run.failure.kind].symbol);
  return { name: "failures", ...markers(points, { size: 11, symbol, line: { color: INK, width: 1.2 } }) };
}

function drawCurve(host, name, some, styles) {
  let about = facts.curves[name];
  some = some.filter((run) => run.curves[name]);
  const panels = splitBy(some, state.split).map(([title, part]) => {
    const groups = groupBy(part, (run) => `${run.group} ${run.curves[name].window}`);
    return { title, part, bands: [...groups.values()].map((seeds) => band(seeds, name)) };
  });
  const bands = panels.flatMap((panel) => panel.bands);
  const floors = (part) => (!LOSSES.includes(name) ? [] : name === "gap" ? [0] : part.map((run) => run.floor));
  const ends = extent([...bands.flatMap(({ low, high }) => [low, high]), floors(some)], about.log);
  if (LOSSES.includes(name)) {
    // One run that blows up must not flatten the others.
    const start =
      extent([some.map((run) => run.firstLoss)])[1] - (name === "gap" ? extent([some.map((run) => run.floor)])[0] : 0);
    if (ends[1] > 2 * start && ends[0] < start) {
      about = { ...about, definition: `${about.definition} The axis is cut; values reach ${figure(ends[1])}.` };
      ends[1] = 1.5 * start;
    }
  }
  const xaxis = axis("Step", [0, Math.max(1, ...some.map((run) => run.steps))], false, 0.015);
  const drawn = panels.map(({ title, part, bands }) => {
    const traces = bands.map((one) => bandTraces(one, styles, about.log));
    return {
      title,
      traces: [...traces.map(([shade]) => shade), ...traces.map(([, line]) => line), failureMarks(part, name, ends)],
      layout: { xaxis, yaxis: axis(about.label, ends, about.log), shapes: floorLines(floors(part)) },
    };
  });
  drawPanels(host, about, drawn);
}

function bindSplit(section) {
  const options = [
    [ALL_OTHERS, "(one panel)"],
    ...swept.filter((key) => valuesOf(key).length <= 20).map((key) => [key, key]),
  ];
  bindMenu($(".split", section), "split", options, facts.splitKey, () => [drawCurves(), drawDepth()]);
  $(".pair", section).classList.toggle("stacked", splitBy(chosen(), state.split).length > 1);
}

function drawCurves() {
  const names = Object.keys(facts.curves);
  if (!showSection("curves", names.length)) return;
  const menu = (wanted) =>
    names.filter((name) => LOSSES.includes(name) === wanted).map((name) => [name, facts.curves[name].label]);
  bindMenu($("#loss-curve"), "loss", menu(true), "loss", drawCurves);
  bindMenu($("#other-curve"), "other", menu(false), "grad_norm", drawCurves);
  bindSplit($("#curves"));
  const some = chosen();
  const styles = lineStyles(some, state.split);
  const marks = unique(some.flatMap((run) => run.failure?.kind ?? []));
  drawLegend($("#curves .legend"), some, styles, { marks, floors: floorLevels(some.map((run) => run.floor)) });
  if (state.loss) drawCurve($("#loss-panels"), state.loss, some, styles);
  if (state.other) drawCurve($("#other-panels"), state.other, some, styles);
}
