// Ranges, ticks and titles of axes.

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
function ticks([low, high], log, most = 7, leastStride = 0) {
  if (log) {
    const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
    const decades = Math.log10(high / low);
    const stride = Math.ceil(decades / most);
    const factors = decades * 3 <= most ? [1, 2, 5] : decades * 2 <= most ? [1, 3] : [1];
    const powers = Array.from({ length: last - first + 1 }, (_, i) => first + i).filter((p) => p % stride === 0);
    const found = powers.flatMap((p) => factors.map((f) => +`${f}e${p}`)).filter((x) => x >= low && x <= high);
    if (found.length > 2 || decades > 1) return found;
  }
  if (!(low < high)) return [low];
  const unit = 10 ** Math.floor(Math.log10((high - low) / most));
  const fits = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => (high - low) / size <= most);
  const stride = Math.max(fits, leastStride);
  const first = Math.ceil(low / stride);
  return Array.from({ length: Math.floor(high / stride) - first + 1 }, (_, i) => (first + i) * stride);
}

// It may be given `whole: true`, for steps and layers, or `tried`: the values of a swept setting.
function axis(title, ends, log = false, padding = 0.04) {
  const [low, high] = log ? ends.map(Math.log10) : ends;
  const room = (high - low) * padding || (padding ? Math.abs(log ? 1 : high || 1) * 0.1 : 0);
  return {
    title,
    type: log ? "log" : "linear",
    range: [low - room, high + room],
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

// The axis as Plotly takes it, once its zoom and its length are known.
function fitted({ whole, tried = [], title, ...rest }, pixels, pixelsPerTick) {
  const log = rest.type === "log";
  const [low, high] = rest.range.map((end) => (log ? 10 ** end : end));
  const inView = tried.filter((value) => value >= low && value <= high);
  const most = Math.max(5, Math.min(7, Math.floor(pixels / pixelsPerTick)));
  const tickvals = inView.length > 1 && inView.length <= 8 ? inView : ticks([low, high], log, most, whole ? 1 : 0);
  const isPlain = whole || tickvals === inView;
  const digits = tickvals === inView ? 3 : 7;
  const ticktext = tickvals.map((x) => (!isPlain ? figure(x, digits) : `${x % 1 ? +x.toPrecision(digits) : x}`));
  const text = wrapped(title, Math.floor(pixels / 6.5)).join("<br>");
  return { tickvals, ticktext, ...rest, title: { text, standoff: 6, font: { size: 12 } } };
}

// For marks that have a place across and no value on the axis: y = 0 on it is the bottom edge, and 1 the top.
const EDGES = { overlaying: "y", range: [0, 1], fixedrange: true, visible: false };
