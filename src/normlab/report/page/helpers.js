// Small helpers for lists, numbers and elements.

const $ = (selector, root = document) => root.querySelector(selector);
const unique = (items) => [...new Set(items)];
const ascending = (values) => [...values].sort((a, b) => a - b);
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const plural = (amount, noun) => `${amount} ${noun}${amount === 1 ? "" : "s"}`;
const span = (values) => unique([Math.min(...values), Math.max(...values)]).join(" to ");
const stepsText = (steps) => `${unique(steps).length > 1 ? "steps" : "step"} ${span(steps)}`;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function figure(value, digits = 3) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : "infinite";
  const size = Math.abs(value);
  const plain = size === 0 || (size >= 0.01 && size < 1000);
  return plain ? String(+value.toPrecision(digits)) : value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

const nats = (loss) => (loss == null ? "–" : Math.abs(loss) < 1000 ? loss.toFixed(3) : figure(loss));

// Children that are strings become text nodes, so users' text is never markup.
function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}

function el(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

const listItems = (lines) => lines.map((line) => el("li", {}, line));

function afterAPause(action, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

function showSection(id, shown) {
  $(`#${id}`).hidden = $(`nav a[href="#${id}"]`).hidden = !shown;
  return shown;
}
