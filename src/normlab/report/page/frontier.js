// For each configuration, the highest rate that learned and the lowest higher one that collapsed.

const LETTER_WIDTH = 6.2;

function drawFrontier() {
  const rows = facts.frontier.filter((row) => row.runs.some((index) => view.chosen.includes(runs[index])));
  if (!showSection("frontier", facts.frontier.length)) return;
  if (!rows.length) return drawPanels($("#frontier-panels"), null, [], {});
  const ratesOf = (row) => row.runs.map((index) => runs[index].lr);
  const marks = (pick, marker) => {
    const point = (row, y) => (x) => ({
      x,
      y,
      colour: themed(row.colour),
      lines: [row.label, `lr ${figure(x)}`, row.text],
    });
    return markers(
      rows.flatMap((row, y) => pick(row).filter(Boolean).map(point(row, y))),
      marker,
    );
  };
  const traces = [
    ...rows.map((row, y) => ({
      mode: "lines",
      x: [row.learned, row.collapsed],
      y: [y, y],
      line: { color: faded(themed(row.colour), 0.35), width: 7 },
      hoverinfo: "skip",
    })),
    marks(ratesOf, { size: 5, color: theme.axis }),
    marks((row) => [row.learned], { size: 12 }),
    marks((row) => [row.collapsed], { size: 12, symbol: "x" }),
  ];
  const side = (part) => ({
    ...axis("", [rows.length - 0.5, -0.5], false, 0),
    tickvals: [...rows.keys()],
    ticktext: rows.map((row) => asText(row[part])),
    ticks: "",
    showline: false,
    ticklabelstandoff: 6,
    fixedrange: true,
  });
  const layout = { xaxis: sweptAxis("lr", rows.flatMap(ratesOf)), yaxis: side("label") };
  const host = $("#frontier-panels");
  const longest = (part) => LETTER_WIDTH * Math.max(...rows.map((row) => row[part].length));
  let rowHeight = 24;
  if (host.clientWidth - longest("label") - longest("text") > 320) {
    layout.yaxis2 = {
      ...side("text"),
      title: undefined,
      overlaying: "y",
      side: "right",
      showgrid: false,
      tickmode: "array",
    };
    // Plotly draws an axis only if a trace uses it.
    traces.push({ x: [], y: [], yaxis: "y2" });
  } else {
    // With no room beside the plot, each row has its words above it.
    const letters = Math.floor(host.clientWidth / (LETTER_WIDTH + 1));
    const words = rows.map((row) => [
      ...wrapped(row.label, letters).map((line) => `<b>${line}</b>`),
      ...wrapped(row.text, letters),
    ]);
    rowHeight = 26 + 15 * Math.max(...words.map((lines) => lines.length));
    const place = {
      xref: "paper",
      x: 0,
      xanchor: "left",
      yanchor: "bottom",
      yshift: 6,
      align: "left",
      showarrow: false,
    };
    layout.annotations = words.map((lines, y) => ({ ...place, y, text: lines.join("<br>") }));
    Object.assign(layout.yaxis, { showticklabels: false, range: [rows.length - 0.75, -0.75] });
    layout.margin = { l: 8, r: 12, t: 30, b: 42 };
  }
  const legend = [
    { symbol: "circle", text: "highest rate that learned" },
    { symbol: "x", text: "lowest higher rate that collapsed" },
  ];
  const picture = { title: "Learning-rate frontier" };
  const notes = [outsideNote("row", runsAt(rows.flatMap((row) => row.runs)), view.chosen)];
  drawPanels(host, null, [{ traces, layout, legend }], { height: 80 + rowHeight * rows.length, picture, notes });
}
