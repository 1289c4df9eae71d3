// Colours, dashes and legends.

const DASHES = ["", "7,4", "2,3", "10,3,2,3", "14,5", "6,3,2,3,2,3"];
const FAILURES = {
  diverged: { symbol: "x", sign: "✕", text: "diverged here" },
  stalled: {
    symbol: "triangle-down",
    sign: "▼",
    text: "stalled: where vanishing starts, else token collapse, else the end",
  },
  crashed: { symbol: "square", sign: "■", text: "crashed here" },
};
const DARK = matchMedia("screen and (prefers-color-scheme: dark)");

// The style sheet's colours, for the plots.
let theme;

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const names = ["ink", "soft", "grid", "axis", "paper", "wash"];
  theme = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]));
}

const themed = (colour) => (DARK.matches ? facts.onDark[colour] : colour);
const faded = (colour, opacity) => `rgba(${colour.match(/\w\w/g).map((pair) => parseInt(pair, 16))},${opacity})`;
const plotlyDash = (pattern) => pattern?.replace(/\d+/g, "$&px") || "solid";
const pillText = (run) => [ending(run), run.call?.words, run.hasCollapsed && "collapsed"].filter(Boolean).join(": ");
const pill = (run) =>
  el(
    "span",
    { class: `pill ${ending(run) === RECOVERED ? "recovered" : ending(run)}`, title: run.call?.text ?? run.reason },
    pillText(run),
  );
const dot = (run) => el("span", { class: "dot", style: `background: ${themed(run.colour)}` });

// The colour follows one key. The dash tells apart what it and the keys that are shown elsewhere do not.
function lineStyles(some, shownElsewhere, colourKey = facts.colourKey) {
  const given = [colourKey, ...shownElsewhere].filter((key) => facts.keys.includes(key));
  const rest = distinguishing(some, swept, given);
  const keys = fitting(some, rest, DASHES.length);
  const variants = groupsOf(some, keys).map(([run]) => describe(run, keys));
  const rank = (run) => valuesOf(colourKey).indexOf(setting(run, colourKey));
  const colour = (run) =>
    themed(colourKey ? facts.colours[swept.indexOf(colourKey)][rank(run)] : facts.colourKey ? facts.ink : run.colour);
  // Beyond eight, colours alone are hard to tell apart.
  const byColour = (run) => (colourKey && valuesOf(colourKey).length > 8 ? rank(run) % 3 : 0);
  const pattern = (run) => DASHES[keys.length ? variants.indexOf(describe(run, keys)) : byColour(run)];
  const entries = (drawn, by, look) =>
    groupsOf(drawn, by).map((alike) => {
      const [values, title] = [by.map((key) => shownSetting(alike[0], key)), groupTitle(alike, by)];
      return {
        heading: by.join(", "),
        text: values.includes("-") ? title : values.join(", "),
        title,
        ...look(alike[0]),
      };
    });
  const colourKeys = swept.filter(
    (key) => colourKey && (key === colourKey || !distinguishing(runs, [key], [colourKey]).length),
  );
  const unstyled = rest.filter((key) => !keys.includes(key));
  return {
    colour,
    line: (run, width = 2) => ({ color: colour(run), width, dash: plotlyDash(pattern(run)) }),
    // Of the runs that are drawn. An entry is a line {colour, pattern}, a mark {symbol, sign}, or only text.
    legend: (drawn) => [
      ...(colourKey
        ? entries(drawn, colourKeys, (run) => ({ colour: colour(run), pattern: keys[0] ? "" : pattern(run) }))
        : []),
      ...(keys.length ? entries(drawn, keys, (run) => ({ colour: theme.soft, pattern: pattern(run) })) : []),
      ...(kindsOf(drawn, unstyled) > 1 ? [{ text: `Lines also differ in ${unstyled.join(", ")}.` }] : []),
    ],
  };
}

function stroke({ colour, pattern }) {
  const holder = el("span");
  holder.innerHTML = `<svg width="30" height="10"><path d="M0 5H30" stroke="${colour}" stroke-width="2.5" stroke-dasharray="${pattern}"/></svg>`;
  return holder.firstChild;
}

function drawLegend(host, entries) {
  const legend = [...groupBy(entries, ({ heading, text }) => `${heading} ${text}`).values()].map(([entry]) => entry);
  const item = (entry) =>
    el("span", {}, entry.colour && stroke(entry), entry.sign && el("b", {}, `${entry.sign} `), entry.text);
  const groups = [...groupBy(legend, (entry) => entry.heading)];
  fill(
    host,
    groups.map(([heading, entries]) => [heading && el("b", {}, heading), ...entries.map(item)]),
  );
}

// Floors of different texts are different lines.
function floorLevels(floors) {
  const near = [];
  for (const floor of ascending(floors.filter(Number.isFinite))) {
    if (near.length && floor - near.at(-1)[0] < 0.02) near.at(-1).push(floor);
    else near.push([floor]);
  }
  return near.map(mean);
}

function floorLines(floors) {
  const line = { color: theme.ink, width: 1, dash: "dot" };
  return floorLevels(floors).map((y) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line }));
}

function floorLegend(floors) {
  const levels = floorLevels(floors).map((floor) => floor.toFixed(2));
  return levels.length ? [{ colour: theme.ink, pattern: "1,3", text: `floor ${levels.join(", ")}` }] : [];
}
