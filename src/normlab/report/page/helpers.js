// Small helpers for lists, numbers and elements.

const $ = (selector, root = document) => root.querySelector(selector);
// What no attribute holds.
const LIVE_PROPERTIES = ["onclick", "onchange", "ontoggle", "checked", "indeterminate"];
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

let selectedNode = null;
document.addEventListener("selectionchange", () => (selectedNode = getSelection().anchorNode));

// Children that are strings become text nodes, so users' text is never markup. Nodes that are there already are
// changed in place, so that the reader's selection, focus and scrolling outlive a redraw.
function fill(node, ...children) {
  let next = node.firstChild;
  const dropUpTo = (kept) => {
    while (next !== kept) {
      const dropped = next;
      next = next.nextSibling;
      dropped.remove();
    }
  };
  for (const child of children.flat(2).filter((child) => child != null && child !== false)) {
    const fresh = child instanceof Node ? child : new Text(child);
    const old = counterpart(fresh, next);
    if (old) {
      dropUpTo(old);
      next = old.nextSibling;
      updateNode(old, fresh);
    } else node.insertBefore(fresh, next);
  }
  dropUpTo(null);
  return node;
}

// Among a node and those after it: the one with the same id or content, or else the first if it is alike.
function counterpart(fresh, first) {
  for (let old = first; old; old = old.nextSibling) {
    if (fresh.id ? old.id === fresh.id : old.isEqualNode(fresh)) return old;
    // What is passed over is dropped.
    if (old.contains(selectedNode)) break;
  }
  return !fresh.id && !first?.id && first?.nodeName === fresh.nodeName ? first : null;
}

function updateNode(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of LIVE_PROPERTIES) if (name in fresh) old[name] = fresh[name];
  fill(old, [...fresh.childNodes]);
}

function el(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (LIVE_PROPERTIES.includes(name)) node[name] = value;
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

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return top < innerHeight && bottom > $("nav").offsetHeight;
}

function showSection(id, shown) {
  $(`#${id}`).hidden = $(`nav a[href="#${id}"]`).hidden = !shown;
  return shown;
}
