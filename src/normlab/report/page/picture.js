// The camera button. The page keeps titles, legends and colour bars outside its plots, and a picture needs them inside.

const PICTURE = {
  width: 960,
  height: 520,
  lettersInATitle: 100,
  lettersInANote: 130,
  lettersInALegend: 40,
  lettersInAnAxisTitle: 55,
};

function legendTrace({ text, title, colour, pattern, symbol }) {
  return {
    name: wrapped(title ?? text, PICTURE.lettersInALegend).join("<br>"),
    showlegend: true,
    x: [null],
    y: [null],
    mode: colour ? "lines" : symbol ? "markers" : "none",
    line: { color: colour, dash: plotlyDash(pattern) },
    marker: { symbol, size: 9, color: theme.soft, line: { color: theme.soft, width: 1 } },
  };
}

function pictureOf(plot) {
  const { title, panel, yTitle, legend, notes, colourBar } = plot.picture;
  const runsShown =
    view.chosen.length === 1 ? runTitle(view.chosen[0]) : conditionText() && `runs with ${conditionText()}`;
  const heading = [title, panel, !panel?.includes(runsShown) && runsShown].filter(Boolean).join(" · ");
  const lines = wrapped(heading, PICTURE.lettersInATitle);
  const data = structuredClone(plot.data).map((trace) => ({ ...trace, showlegend: false }));
  if (colourBar) Object.assign(data[0], { showscale: true, colorbar: colourBar });
  const layout = structuredClone(plot.layout);
  layout.yaxis.title = { text: wrapped(yTitle, PICTURE.lettersInAnAxisTitle).join("<br>") };
  const noteLines = wrapped(notes.join(" "), PICTURE.lettersInANote);
  const headingHeight = 20 * (lines.length + noteLines.length);
  const text = [...lines, ...noteLines.map((line) => `<span style="font-size: 12px">${line}</span>`)].join("<br>");
  return {
    data: [...data, ...legend.map(legendTrace)],
    layout: {
      ...layout,
      width: PICTURE.width,
      // A legend that does not fit would scroll, and be cut off in the picture.
      height: Math.max(PICTURE.height, layout.height, 120 + 24 * legend.length) + headingHeight,
      title: { text, font: { size: 15 }, x: 0.02, y: 1, yanchor: "top", pad: { t: 24 } },
      font: { ...layout.font, size: 13 },
      margin: { l: 70, r: 20, t: 44 + headingHeight, b: 50 },
      showlegend: legend.length > 0,
      legend: colourBar || layout.yaxis2?.side ? { orientation: "h", y: -0.14, yanchor: "top" } : {},
    },
  };
}

function savePicture(plot) {
  const picture = pictureOf(plot);
  const { width, height } = picture.layout;
  const filename = plot.picture.title.toLowerCase().replace(/[^\p{L}\d]+/gu, "_");
  Plotly.downloadImage(picture, { format: "png", width, height, scale: 2, filename });
}
