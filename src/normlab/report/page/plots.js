// What all figures share: axes, panels and zooming.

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
const drawable = (value, log) => Number.isFinite(value) && (!log || value > 0);
const digitsOf = (about) => (about.log ? 2 : 3);
const wholeTicks = (count) => (count <= 8 ? { dtick: 1 } : { tickformat: "d" });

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
    const decades = Math.log10(high / low);
    const stride = Math.ceil(decades / most);
    const factors = decades * 3 <= most ? [1, 2, 5] : decades * 2 <= most ? [1, 3] : [1];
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
    gridcolor: theme.grid,
    linecolor: theme.axis,
    tickcolor: theme.axis,
    ticks: "outside",
    ticklen: 3,
    showline: true,
    zeroline: false,
    automargin: true,
  };
}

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
    if (range.every(Number.isFinite)) one.range = range;
  });
  return layout;
}

// Draw panels under a one-line definition. Plots are reused, so sliding is quick.
// A panel is {id, title, caption, traces, layout}: the title is text, and a caption may take its place on the page.
// `picture` is what a saved picture needs besides: {title, legend, colourBar}.
function drawPanels(host, about, panels, { across, height, picture }) {
  if (!host.firstChild) host.append(el("p", { class: "definition" }), el("div", { class: "panels" }));
  const [definition, grid] = [$(".definition", host), $(".panels", host)];
  fill(definition, about && [el("b", {}, about.label), ` · ${about.definition}`]);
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
  panels.forEach(({ id, title, caption, traces, layout }, index) => {
    const [heading, plot] = grid.children[index].children;
    fill(heading, caption ?? title);
    plot.style.height = `${height}px`;
    const isNew = !plot.data;
    plot.zoomName = `zoom.${host.closest("section").id}.${host.id}.${id ?? ""}`;
    plot.picture = { ...picture, panel: title, yTitle: layout.yaxis.title };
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

// For marks that have a step and no value: y = 1 on it is the plot's top edge.
const TOP_EDGE = { overlaying: "y", range: [0, 1], fixedrange: true, visible: false };

const ONE_PANEL = "(one panel)";

// The menu that Over time and Against depth share. Returns the keys that get the panels: one, or none.
function bindSplit(section) {
  const options = [ONE_PANEL, ...swept.filter((key) => valuesOf(key).length <= 20)].map((key) => [key, key]);
  const key = bindMenu($(".split", section), "split", options, facts.splitKey);
  const keys = key === ONE_PANEL ? [] : [key];
  $(".pair", section).classList.toggle("stacked", kindsOf(view.chosen, keys) > 1);
  return keys;
}
