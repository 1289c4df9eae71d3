// The embedded data, the reader's choices, and small helpers. See payload.py and packing.py for the format.

const $ = (selector, root = document) => root.querySelector(selector);
const unique = (items) => [...new Set(items)];
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const plural = (amount, noun) => `${amount} ${noun}${amount === 1 ? "" : "s"}`;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// Children that are strings become text nodes, so users' text is never markup.
function el(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

function figure(value, digits = 3) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : "infinite";
  const size = Math.abs(value);
  const plain = size === 0 || (size >= 0.01 && size < 1000);
  return plain ? String(+value.toPrecision(digits)) : value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

const nats = (loss) => (loss == null ? "–" : Math.abs(loss) < 1000 ? loss.toFixed(3) : figure(loss));

async function inflate(id) {
  const text = atob($(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

const facts = await (await inflate("#facts")).json();
const planes = new Uint8Array(await (await inflate("#numbers")).arrayBuffer());
const { runs } = facts;

function numbers([start, length]) {
  const size = planes.length / 4;
  const bits = new Uint32Array(length);
  for (let plane = 0; plane < 4; plane++) {
    for (let i = 0; i < length; i++) bits[i] |= planes[plane * size + start + i] << (8 * plane);
  }
  return new Float32Array(bits.buffer);
}

// Settings are lists in the order of facts.keys; a key or a value may be any text.
const setting = (run, key) => run.settings[facts.keys.indexOf(key)];
const valuesOf = (key) => facts.values[facts.keys.indexOf(key)];
const swept = facts.keys.filter((key) => key !== "seed");
const describe = (run, keys) => keys.map((key) => `${key}=${setting(run, key)}`).join("  ");
const differing = (some, keys) => keys.filter((key) => unique(some.map((run) => setting(run, key))).length > 1);

// Of the keys that tell some runs apart, those that no earlier key already implies.
function distinguishing(some, keys, given = []) {
  const kinds = (by) => groupBy(some, (run) => describe(run, by)).size;
  const kept = [];
  for (const key of keys) if (kinds([...given, ...kept, key]) > kinds([...given, ...kept])) kept.push(key);
  return kept;
}

function inOrder(some, keys) {
  const rank = (run, key) => valuesOf(key).indexOf(setting(run, key));
  return [...some].sort((a, b) => keys.map((key) => rank(a, key) - rank(b, key)).find(Boolean) ?? 0);
}

const STORE = `normlab ${location.pathname}`;
const state = { filter: "", unticked: [], opened: runs.length <= 3 ? runs.map((run) => run.path) : [] };
try {
  // Only a page that reloads itself carries choices over.
  Object.assign(state, JSON.parse(sessionStorage.getItem(STORE)));
  sessionStorage.removeItem(STORE);
} catch {
  // Some browsers deny storage to local files.
}

function matches(run, term) {
  const [, key, wanted] = term.match(/^([^=]+)=(.+)$/) ?? [];
  const pairs = [...run.config, ...facts.keys.map((name) => [name, setting(run, name)])];
  pairs.push(["outcome", run.outcome], ["status", run.status]);
  if (key) {
    const same = (a, b) => a === b || (a.trim() !== "" && +a === +b);
    const held = pairs.filter(([name]) => name.toLowerCase() === key).map(([, value]) => value.toLowerCase());
    return held.some((value) => [wanted, ...wanted.split(",").filter(Boolean)].some((one) => same(value, one)));
  }
  const words = [run.name, run.label, run.outcome, run.status, ...run.findings.map((found) => found.kind)];
  return words.join(" ").toLowerCase().includes(term);
}

function filtered() {
  const terms = (state.filter.toLowerCase().match(/(?:[^\s"]|"[^"]*")+/g) ?? []).map((t) => t.replaceAll('"', ""));
  const passes = (run, term) => (/^-./.test(term) ? !matches(run, term.slice(1)) : matches(run, term));
  return runs.filter((run) => terms.every((term) => passes(run, term)));
}

const ticked = (run) => !state.unticked.includes(run.path);
const chosen = () => filtered().filter(ticked);

// Fill a menu with [value, label] pairs, and keep state[name] among them.
function bindMenu(menu, name, options, preferred, redraw) {
  const offered = (value) => options.some(([one]) => one === value);
  if (!offered(state[name])) state[name] = offered(preferred) ? preferred : options[0]?.[0];
  menu.replaceChildren(...options.map(([value, label]) => el("option", { value }, label)));
  menu.value = state[name];
  menu.parentElement.hidden = options.length < 2;
  menu.onchange = () => {
    state[name] = menu.value;
    redraw();
  };
}

function showSection(id, shown) {
  $(`#${id}`).hidden = $(`nav a[href="#${id}"]`).hidden = !shown;
  return shown;
}

const ending = (run) => (run.ended ? run.outcome : run.status);
const pill = (run) => el("span", { class: `pill ${ending(run)}`, title: run.reason }, ending(run));
const dot = (run) => el("span", { class: "dot", style: `background: ${run.colour}` });
