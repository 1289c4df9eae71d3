// What all figures share: axes, panels, line styles and legends.

const INK = "#1c2430";
const SOFT = "#586272";
const DASHES = ["", "7,4", "2,3", "10,3,2,3", "14,5", "6,3,2,3,2,3"];
const MARKS = {
  diverged: { symbol: "x", sign: "✕", words: "diverged here" },
  stalled: { symbol: "triangle-down", sign: "▼", words: "stalled: where vanishing starts, else token collapse, else the end" },
  crashed: { symbol: "square", sign: "■", words: "crashed here" },
};
const PLOT_OPTIONS = {
  responsive: true,
  displaylogo: false,
  showSendToCloud: false,
  doubleClick: "reset",
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  toImageButtonOptions: { filename: "normlab", scale: 3 },
};

// Plotly reads a subset of HTML in every label.
const asText = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const faded = (colour, opacity) => `rgba(${colour.match(/\w\w/g).map((pair) => parseInt(pair, 16))},${opacity})`;
const drawable = (value, log) => Number.isFinite(value) && (!log || value > 0);

function extent(lists, log) {
  let [low, high] = [Infinity, -Infinity];
  for (const list of lists) {
    for (const value of list) {
      if (drawable(value, log)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  return low <= high ? [low, high] : [1, 1];
}

// Round values between two ends: decades on a log scale, with 2 and 5 where there is room.
function ticks([low, high], log, most = 7) {
  if (log && high / low > 4) {
    const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
    const span = Math.log10(high / low);
    const stride = Math.ceil(span / most);
    const factors = span * 3 <= most ? [1, 2, 5] : span * 2 <= most ? [1, 3] : [1];
    const powers = Array.from({ length: last - first + 1 }, (_, i) => first + i).filter((p) => p % stride === 0);
    return powers.flatMap((p) => factors.map((f) => +`${f}e${p}`)).filter((x) => x >= low && x <= high);
  }
  if (low === high) return [low];
  const unit = 10 ** Math.floor(Math.log10((high - low) / most));
  const stride = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => (high - low) / size <= most);
  const first = Math.ceil(low / stride);
  return Array.from({ length: Math.floor(high / stride) - first + 1 }, (_, i) => (first + i) * stride);
}

function axis(title, ends, log = false, padding = 0.04) {
  const [low, high] = log ? ends.map(Math.log10) : ends;
  const room = (high - low) * padding || (padding ? Math.abs(log ? 1 : high || 1) * 0.1 : 0);
  return {
    title: { text: asText(title), standoff: 6, font: { size: 12 } },
    type: log ? "log" : "linear",
    range: [low - room, high + room],
    ...(log && high - low > 2.5
      ? { exponentformat: "power", dtick: Math.ceil((high - low) / 7) }
      : { tickformat: "~g", minorloglabels: "complete", dtick: log && high - low > 0.6 ? "D2" : undefined }),
    gridcolor: "#eceef1",
    linecolor: "#9aa3af",
    tickcolor: "#9aa3af",
    ticks: "outside",
    ticklen: 3,
    showline: true,
    zeroline: false,
    automargin: true,
  };
}

// Draw panels, each {title, traces, layout}, under a one-line definition. Plots are reused, so sliding is quick.
function drawPanels(host, about, panels, { across, height } = {}) {
  if (!host.firstChild) host.append(el("p", { class: "definition" }), el("div", { class: "panels" }));
  const [definition, grid] = [$(".definition", host), $(".panels", host)];
  definition.replaceChildren(...(about ? [el("b", {}, about.label), ` · ${about.definition}`] : []));
  $(".empty", grid)?.remove();
  for (const spare of [...grid.children].slice(panels.length)) {
    Plotly.purge(spare.lastChild);
    spare.remove();
  }
  while (grid.children.length < panels.length) grid.append(el("figure", {}, el("figcaption"), el("div")));
  across ??= Math.ceil(panels.length / Math.ceil(panels.length / 5));
  grid.style.setProperty("--across", across || 1);
  if (!panels.length) grid.append(el("p", { class: "empty" }, "None of the chosen runs has this on record."));
  height ??= across > 3 ? 250 : across > 1 ? 290 : 340;
  panels.forEach(({ title, traces, layout }, index) => {
    const [caption, plot] = grid.children[index].children;
    caption.replaceChildren(...[title ?? []].flat());
    plot.style.height = `${height}px`;
    const common = {
      height,
      width: plot.clientWidth,
      margin: { l: 58, r: 12, t: 10, b: 42 },
      font: { family: getComputedStyle(host).fontFamily, size: 11, color: INK },
      showlegend: false,
      hovermode: "closest",
      hoverlabel: { bgcolor: "#fff", align: "left", font: { size: 12, color: INK } },
      modebar: { bgcolor: "rgba(255,255,255,0.8)", color: "#9aa3af", activecolor: INK },
    };
    const own = structuredClone(layout);
    // The panels of a row share their y axis, so the first one names it.
    if (index % across) [own.yaxis.title, common.margin.l] = [undefined, 42];
    caption.style.paddingLeft = `${common.margin.l}px`;
    Plotly.react(plot, traces, { ...common, ...own }, PLOT_OPTIONS);
  });
}

// Some runs as [title, runs], one entry for each value of a key.
function splitBy(some, key) {
  if (!facts.keys.includes(key)) return some.length ? [["", some]] : [];
  return [...groupBy(inOrder(some, [key]), (run) => describe(run, [key]))];
}

// Colour follows facts.colourKey. The dash tells apart what neither colour, panel nor x axis does.
function lineStyles(some, ...shownElsewhere) {
  const given = [facts.colourKey, ...shownElsewhere].filter((key) => facts.keys.includes(key));
  const rest = distinguishing(some, swept, given);
  const variantsOf = (by) => unique(inOrder(some, by).map((run) => describe(run, by)));
  // As many of the keys as there are dashes for.
  const keys = rest.reduce(
    (kept, key) => (variantsOf([...kept, key]).length <= DASHES.length ? [...kept, key] : kept),
    [],
  );
  const variants = variantsOf(keys);
  const colours = facts.colourKey ? valuesOf(facts.colourKey) : [];
  // Beyond eight, colours alone are hard to tell apart.
  const byColour = (run) => (colours.length > 8 ? colours.indexOf(setting(run, facts.colourKey)) % 3 : 0);
  const pattern = (run) => DASHES[keys.length ? variants.indexOf(describe(run, keys)) : byColour(run)];
  const dash = (run) => pattern(run).replace(/\d+/g, "$&px") || "solid";
  return {
    keys,
    unstyled: rest.filter((key) => !keys.includes(key)),
    coloured: facts.colourKey && shownElsewhere[0] !== facts.colourKey,
    pattern,
    line: (run, width = 2) => ({ color: run.colour, width, dash: dash(run) }),
  };
}

function stroke(colour, pattern) {
  const holder = el("span");
  holder.innerHTML = `<svg width="30" height="10"><path d="M0 5H30" stroke="${colour}" stroke-width="2.5" stroke-dasharray="${pattern}"/></svg>`;
  return holder.firstChild;
}

function drawLegend(host, some, styles, { marks = [], floors = [] } = {}) {
  const entries = (keys, sample) => [
    el("b", {}, keys.join(", ")),
    ...[...groupBy(inOrder(some, keys), (run) => describe(run, keys)).values()].map(([run]) =>
      el("span", {}, sample(run), keys.map((key) => setting(run, key)).join(", ")),
    ),
  ];
  const own = (run) => stroke(run.colour, styles.keys.length ? "" : styles.pattern(run));
  host.replaceChildren(
    ...(styles.coloured && some.length ? entries(facts.colourKeys, own) : []),
    ...(styles.keys.length ? entries(styles.keys, (run) => stroke(SOFT, styles.pattern(run))) : []),
    ...(floors.length
      ? [el("span", {}, stroke(INK, "1,3"), `floor ${floors.map((floor) => floor.toFixed(2)).join(", ")}`)]
      : []),
    ...(styles.unstyled.length
      ? [el("i", {}, `Lines also differ in ${styles.unstyled.join(", ")}: hover, or filter.`)]
      : []),
    ...marks.map((kind) => el("span", {}, el("b", {}, MARKS[kind].sign), ` ${MARKS[kind].words}`)),
  );
}

// Floors of different texts are different lines.
function floorLevels(floors) {
  const near = [];
  for (const floor of floors.filter(Number.isFinite).sort((a, b) => a - b)) {
    if (near.length && floor - near.at(-1)[0] < 0.02) near.at(-1).push(floor);
    else near.push([floor]);
  }
  return near.map(mean);
}

function floorLines(floors) {
  const line = { color: INK, width: 1, dash: "dot" };
  return floorLevels(floors).map((y) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line }));
}

function markers(points, marker) {
  return {
    mode: "markers",
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    hovertext: points.map((point) => point.lines.map(asText).join("<br>")),
    hoverinfo: "text",
    cliponaxis: false,
    marker: { color: points.map((point) => point.run.colour), line: { color: "#fff", width: 1 }, ...marker },
  };
}
