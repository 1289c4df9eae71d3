// What all figures share: panels, zooming and marks.

const TOUCH = matchMedia("(pointer: coarse)");
const PLOT_OPTIONS = {
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  // Plotly would go back to the ranges that it was first given, which may be a zoom from the address.
  doubleClick: false,
  modeBarButtons: [
    [
      "zoom2d",
      "pan2d",
      { name: "reset", title: "Reset the axes", icon: Plotly.Icons.home, click: (plot) => resetZoom(plot) },
      { name: "save", title: "Download plot as a PNG", icon: Plotly.Icons.camera, click: (plot) => savePicture(plot) },
    ],
  ],
};

// Plotly reads a subset of HTML in every label.
const asText = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const digitsOf = (about) => (about.log ? 2 : 3);

const wrapped = (text, width) =>
  (text.match(new RegExp(`\\S.{0,${width - 1}}(?=\\s|$)|\\S{1,${width}}`, "gu")) ?? []).map(asText);

const resetZoom = (plot) => update({ [plot.zoomName]: null });

function keepZoom(plot, changes) {
  if (!Object.keys(changes).some((name) => name.includes("range"))) return;
  // Only the axes that were moved: the others go on following a run that grows.
  const earlier = state.get(plot.zoomName)?.split("_") ?? [];
  const ends = ["xaxis", "yaxis"].flatMap((name, i) =>
    Object.keys(changes).some((one) => one.startsWith(`${name}.`))
      ? plot.layout[name].range.map((end) => +end.toPrecision(7))
      : [earlier[2 * i], earlier[2 * i + 1]],
  );
  // Plotly is still in the middle of the gesture.
  setTimeout(update, 0, { [plot.zoomName]: ends.join("_") });
}

function zoomed(layout, name) {
  const ends = read(name)?.split("_").map(parseFloat) ?? [];
  [layout.xaxis, layout.yaxis].forEach((one, i) => {
    const range = [ends[2 * i], ends[2 * i + 1]];
    if (range.every(Number.isFinite) && range[0] < range[1]) one.range = range;
  });
  return layout;
}

// Draw panels under a one-line definition. Plots are reused, so sliding is quick.
// A panel is {id, title, caption, traces, layout, legend}: the title is text, and a caption may take its place on the
// page. The legend and `picture`, which is {title, colourBar}, are for a saved picture. Notes go on both.
function drawPanels(host, about, panels, { across, height, picture, notes = [] }) {
  if (!host.firstChild) host.append(el("p", { class: "definition" }), el("div", { class: "panels" }));
  const [definition, grid] = [$(".definition", host), $(".panels", host)];
  notes = notes.filter(Boolean);
  fill(definition, about && [el("b", {}, about.label), ` · ${about.definition} `], notes.join(" "));
  $(".empty", grid)?.remove();
  for (const spare of [...grid.children].slice(panels.length)) {
    Plotly.purge(spare.lastChild);
    spare.remove();
  }
  while (grid.children.length < panels.length) grid.append(el("figure", {}, el("figcaption"), el("div")));
  across ??= Math.ceil(panels.length / Math.ceil(panels.length / 5));
  across = Math.max(1, Math.min(across || 1, Math.floor(grid.clientWidth / 230)));
  grid.style.setProperty("--across", across);
  if (!panels.length) grid.append(el("p", { class: "empty" }, "None of the chosen runs has this on record."));
  height ??= across > 3 ? 265 : across > 1 || grid.clientWidth < 420 ? 300 : 350;
  panels.forEach(({ id, title, caption, traces, layout, legend = [] }, index) => {
    const [heading, plot] = grid.children[index].children;
    fill(heading, caption ?? title);
    plot.style.height = `${height}px`;
    const isNew = !plot.data;
    plot.zoomName = `zoom.${host.closest("section").id}.${host.id}.${id ?? ""}`;
    plot.picture = { ...picture, panel: title, yTitle: layout.yaxis.title, legend, notes };
    const whole = {
      height,
      width: plot.clientWidth,
      // The top is for the toolbar.
      margin: { l: 58, r: 12, t: 30, b: 42 },
      font: { family: getComputedStyle(host).fontFamily, size: 11, color: theme.ink },
      paper_bgcolor: theme.paper,
      plot_bgcolor: theme.paper,
      showlegend: false,
      hovermode: "closest",
      hoverlabel: { bgcolor: theme.paper, align: "left", font: { size: 12, color: theme.ink } },
      modebar: { bgcolor: faded(theme.paper, 0), color: theme.axis, activecolor: theme.ink },
      // A finger scrolls the page, until the toolbar is asked for zooming.
      dragmode: plot.layout?.dragmode ?? (TOUCH.matches ? false : "zoom"),
      ...zoomed(structuredClone(layout), plot.zoomName),
    };
    whole.xaxis = fitted(whole.xaxis, whole.width - 50, 60);
    whole.yaxis = fitted(whole.yaxis, height - 72, 28);
    // The panels of a row share their y axis, so the first one names it.
    if (index % across) [whole.yaxis.title, whole.margin.l] = [undefined, 42];
    heading.style.paddingLeft = `${whole.margin.l}px`;
    Plotly.react(plot, traces, whole, PLOT_OPTIONS);
    if (isNew) {
      plot.on("plotly_relayout", (changes) => keepZoom(plot, changes));
      plot.on("plotly_doubleclick", () => setTimeout(resetZoom, 0, plot));
    }
  });
}

// Points are {x, y, colour, lines}, the lines being what hovering shows.
function markers(points, marker) {
  return {
    mode: "markers",
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    hovertext: points.map((point) => point.lines.map(asText).join("<br>")),
    hoverinfo: "text",
    cliponaxis: false,
    marker: { color: points.map((point) => point.colour), line: { color: theme.paper, width: 1 }, ...marker },
  };
}

// Values that a log axis cannot show, as {x, value, colour, lines}.
const OFF_THE_AXIS = [
  { name: "zero", y: 0, symbol: "circle", sign: "●", text: "on the bottom edge: exactly 0", holds: (x) => x === 0 },
  { name: "not finite", y: 1, symbol: "x", sign: "✕", text: "on the top edge: not finite", holds: (x) => !isFinite(x) },
];

// Their traces, and their entries for the legend.
function edgeMarks(points) {
  const held = (kind) => points.filter(({ value }) => kind.holds(value)).map((point) => ({ ...point, y: kind.y }));
  const legend = OFF_THE_AXIS.filter((kind) => held(kind).length);
  const trace = (kind) => ({
    ...markers(held(kind), { size: 9, symbol: kind.symbol }),
    ...(held(kind).length <= 16 && { mode: "markers+text", textposition: "top center" }),
    text: held(kind).map(({ value }) => figure(value)),
    name: kind.name,
    yaxis: "y2",
  });
  return { traces: legend.map(trace), legend };
}

// For runs that are chosen and have nothing to draw.
function lackingNote(drawn) {
  const lacking = view.chosen.length - drawn.length;
  return lacking > 0 && drawn.length > 0 && `It is not on record for ${lacking} of the ${view.chosen.length} runs.`;
}

const ONE_PANEL = "(one panel)";

// The menu that Over time and Against depth share. Returns the keys that get the panels: one, or none.
function bindSplit(section) {
  const options = [ONE_PANEL, ...swept.filter((key) => valuesOf(key).length <= 20)].map((key) => [key, key]);
  const key = bindMenu($(".split", section), "split", options, facts.splitKey);
  const keys = key === ONE_PANEL ? [] : [key];
  $(".pair", section).classList.toggle("stacked", kindsOf(view.chosen, keys) > 1);
  return keys;
}
