// The embedded data, which a watched page replaces. See payload.py and packing.py for the format.

let packed, facts, planes, runs, swept, grids;
let dataVersion = 0;

function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

async function load(source) {
  if (source.facts === packed?.facts && source.numbers === packed?.numbers) return;
  const [json, buffer] = await Promise.all([inflate(source.facts).json(), inflate(source.numbers).arrayBuffer()]);
  [packed, facts, planes, grids] = [source, json, new Uint8Array(buffer), new Map()];
  runs = facts.runs;
  swept = facts.keys.filter((key) => key !== "seed");
  dataVersion++;
}

function numbers([start, length]) {
  const size = planes.length / 4;
  const bits = new Uint32Array(length);
  for (let plane = 0; plane < 4; plane++) {
    for (let i = 0; i < length; i++) bits[i] |= planes[plane * size + start + i] << (8 * plane);
  }
  return new Float32Array(bits.buffer);
}

function gridOf(run, name) {
  const parts = run.grids[name];
  if (!grids.has(parts)) {
    const [steps, starts, ends, values] = parts.map(numbers);
    const depth = values.length / steps.length;
    const rows = Array.from(steps, (_, i) => values.subarray(i * depth, (i + 1) * depth));
    grids.set(parts, { steps, starts, ends, depth, rows, range: extent([values], facts.statistics[name].log) });
  }
  return grids.get(parts);
}

const runsAt = (indices) => indices.map((index) => runs[index]);
const statisticMenu = () => Object.entries(facts.statistics).map(([name, about]) => [name, about.label]);

// Settings are lists in the order of facts.keys; a key or a value may be any text.
const setting = (run, key) => run.settings[facts.keys.indexOf(key)];
const valuesOf = (key) => facts.values[facts.keys.indexOf(key)];
const displayName = (key, value) => facts.names.find((name) => name[0] === key && name[1] === value)?.[2];
// Without what a recipe altered: "Pre-LN" for "Pre-LN (scaled branches)".
const plainName = (key, value) =>
  key === "placement" ? displayName(key, value)?.replace(/ \([^()]*\)$/, "") : undefined;
const shownSetting = (run, key) => displayName(key, setting(run, key)) ?? setting(run, key);
// As a filter has it: "placement=pre  depth=6".
const describe = (run, keys) => keys.map((key) => `${key}=${setting(run, key)}`).join("  ");
// As a paper has it: "Pre-LN, depth=6".
function titleOf(run, keys) {
  const given = keys.filter((key) => setting(run, key) !== "-");
  // Another tool's log has few of normlab's settings, so its own name stands for them.
  const lacking = given.length < keys.length && !given.includes("name") && run.logName;
  const parts = [lacking, ...given.map((key) => displayName(key, setting(run, key)) ?? describe(run, [key]))];
  return parts.filter(Boolean).join(", ") || keys.map((key) => `no ${key}`).join(", ");
}

const valueTitle = (run, key) => (setting(run, key) === "-" ? titleOf(run, [key]) : shownSetting(run, key));

// For a heading or a legend's entry that stands for several runs.
const groupTitle = (some, keys) => {
  const titles = unique(some.map((run) => titleOf(run, keys)));
  return titles.length > 3 ? `${titles[0]} and ${titles.length - 1} more` : titles.join("; ");
};
const runTitle = (run) => titleOf(run, facts.keys) || run.label;
const RECOVERED = "learned after a blow-up";
const ending = (run) => (run.ended ? run.ending : run.status);

function inOrder(some, keys) {
  const rank = (run, key) => valuesOf(key).indexOf(setting(run, key));
  return [...some].sort((a, b) => keys.map((key) => rank(a, key) - rank(b, key)).find(Boolean) ?? 0);
}

// The runs in groups that agree on the keys, in the order of their values.
const groupsOf = (some, keys) => [...groupBy(inOrder(some, keys), (run) => describe(run, keys)).values()];
const kindsOf = (some, keys) => new Set(some.map((run) => describe(run, keys))).size;

// Of the keys that tell some runs apart, those that no earlier key already implies.
function distinguishing(some, keys, given = []) {
  const kept = [];
  for (const key of keys) {
    if (kindsOf(some, [...given, ...kept, key]) > kindsOf(some, [...given, ...kept])) kept.push(key);
  }
  return kept;
}

// As many of the keys as give at most so many groups.
const fitting = (some, keys, most) =>
  keys.reduce((kept, key) => (kindsOf(some, [...kept, key]) <= most ? [...kept, key] : kept), []);
