// Which runs the page is about: the filter, then a cell of the map, then the ticks in the table.

const OPERATOR = "(?:[<>!=]=|[=<>≤≥≠])";
const LETTER = String.raw`(?:"[^"]*"|[^\s",=<>!≤≥≠])`;
// A word before an operator is the next term's key, as in placement=post,depth=6.
const VALUE = String.raw`${LETTER}+(?!${LETTER}|\s*${OPERATOR})`;
const VALUES = String.raw`${VALUE}(?:\s*,\s*${VALUE})*`;
const TERM = new RegExp(String.raw`(-?)(?:(${LETTER}+)\s*(${OPERATOR})\s*(${VALUES})?|(${VALUES}))|[^\s,]+`, "g");
const ORDERINGS = {
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "<=": (a, b) => a <= b,
  "≤": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "≥": (a, b) => a >= b,
};
const ENDINGS = ["learned", RECOVERED, "undecided", "running", "interrupted", "stalled", "diverged", "crashed"];

// `matching` pass the filter, `listed` are also in the chosen cell, and `chosen` are also ticked.
let view;

const asNumber = (text) => (text.trim() === "" ? NaN : +text);
const unquoted = (text) => text.replaceAll('"', "");

// All that a term can ask of a run, as [key, value].
const fieldsOf = (run) =>
  (run.fields ??= [
    ...run.config,
    ...facts.keys.map((key) => [key, setting(run, key)]),
    ["outcome", run.outcome],
    ["status", run.status],
    ...(run.loss == null ? [] : [["loss", String(run.loss)]]),
    ...run.findings.map((found) => ["finding", found.kind]),
  ]);

function editDistance(a, b) {
  let row = [...Array(b.length + 1).keys()];
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) next.push(Math.min(next[j] + 1, row[j + 1] + 1, row[j] + (a[i] !== b[j])));
    row = next;
  }
  return row.at(-1);
}

// Words that ask how a run ended.
const ENDING_WORDS = new Map([
  ...ENDINGS.filter((word) => word !== RECOVERED).map((word) => [word, [word]]),
  ["learned", ["learned", RECOVERED]],
  ["failed", ["stalled", "diverged", "crashed"]],
  ["unfinished", ["running", "interrupted"]],
]);

function hasWord(run, word) {
  if (ENDING_WORDS.has(word)) return ENDING_WORDS.get(word).includes(ending(run));
  // A folder's name ends in a hash, in which any short word or number may turn up.
  if (word.length >= 6 && run.name.toLowerCase().includes(word)) return true;
  if (!Number.isNaN(asNumber(word))) return run.settings.some((value) => asNumber(value) === asNumber(word));
  const name = run.name.replace(/-[\da-f]{8}$/, "");
  const texts = [name, run.label, runTitle(run), run.status, pillText(run), ...run.findings.map(({ kind }) => kind)];
  return texts.join(" ").toLowerCase().includes(word);
}

function wordTerm(words) {
  if (["and", "not"].includes(words.join())) return {};
  if (words.join() === "or") return { problem: "write alternatives with a comma, as in depth=2,6" };
  const test = (run) => words.some((word) => hasWord(run, word));
  if (runs.some(test)) return { test };
  const endings = unique(runs.map(ending)).filter((word) => ENDING_WORDS.has(word));
  const example = facts.keys.length ? `, or a setting, as in ${describe(runs[0], [facts.keys[0]])}` : "";
  return { test, remark: `No run has the word ${words.join(" or ")}. Try ${endings.join(", ")}${example}.` };
}

// As people also write it: "depth 6" and "depth:6" are depth=6, and "not stalled" is -stalled.
function inStandardForm(filter) {
  const isValueOf = (key, typed) =>
    runs.some((run) =>
      fieldsOf(run).some(
        ([name, value]) =>
          name === key && (isNaN(asNumber(typed)) ? isSame(key, value, typed) : !isNaN(asNumber(value))),
      ),
    );
  const pair = /"[^"]*"|(?<=^|[\s,])(?<![=<>≤≥≠]\s*)(-?)([a-z_][\w.]*)(\s*:\s*|\s+)(?=([^\s,]*))/gi;
  const negated = filter.replace(/"[^"]*"|(?<=^|\s)(not\s+)(?=\w)/gi, (text, not) => (not ? "-" : text));
  return negated.replace(pair, (text, minus, key = "", between = "", next) => {
    const isPair = between.includes(":") || (next && isValueOf(key.toLowerCase(), next.toLowerCase()));
    return isPair ? `${minus}${key}${/^[=<>!≤≥≠]/.test(next) ? "" : "="}` : text;
  });
}

const isSame = (key, value, wanted) =>
  [value, displayName(key, value), plainName(key, value)].some((text) => text?.toLowerCase() === wanted) ||
  asNumber(value) === asNumber(wanted);

function settingTerm(typed, operator, values) {
  const keys = unique([...runs.flatMap((run) => fieldsOf(run).map(([key]) => key)), "loss", "finding"]);
  const key = keys.find((one) => one === typed) ?? keys.find((one) => one.toLowerCase() === typed.toLowerCase());
  if (!key) {
    const [near] = keys.toSorted((a, b) => editDistance(typed, a) - editDistance(typed, b));
    const hint = editDistance(typed, near) <= 2 && typed.length > 2 ? ` (did you mean ${near}?)` : "";
    return { problem: `no run has a setting ${typed}${hint}` };
  }
  if (!values.length) return { problem: "it needs a value" };
  const held = (run) => fieldsOf(run).flatMap(([name, value]) => (name === key ? [value] : []));
  const known = unique(runs.flatMap(held));
  if (operator in ORDERINGS) {
    const bound = asNumber(values[0]);
    if (values.length > 1 || Number.isNaN(bound)) return { problem: `${operator} needs one number` };
    if (known.length && known.map(asNumber).every(Number.isNaN)) return { problem: `${key} is not a number` };
    return { test: (run) => held(run).some((value) => ORDERINGS[operator](asNumber(value), bound)) };
  }
  const same = (value, wanted) => isSame(key, value, wanted);
  const has = (run) => held(run).some((value) => [values.join(), ...values].some((one) => same(value, one)));
  const absent = values.filter((one) => !known.some((value) => same(value, one) || same(value, values.join())));
  const choices = known.length && known.length <= 12 ? `; they have ${known.join(", ")}` : "";
  return {
    test: operator.includes("!") || operator === "≠" ? (run) => !has(run) : has,
    remark: absent.length > 0 && `No run has ${key}=${absent.join(",")}${choices}.`,
  };
}

// Each term has a `test`, or a `problem` for which it is left out.
function termsOf(filter) {
  return [...inStandardForm(filter).matchAll(TERM)].map(([text, minus, key, operator, values, words]) => {
    const items = ((values ?? words)?.toLowerCase().match(new RegExp(`${LETTER}+`, "g")) ?? []).map(unquoted);
    const unreadable = { problem: "a term is a word, or a setting with = != < <= > or >= and a value" };
    const term = key ? settingTerm(unquoted(key), operator, items) : words ? wordTerm(items) : unreadable;
    return { ...term, text: text.trim(), test: term.test && ((run) => term.test(run) !== Boolean(minus)) };
  });
}

function chooseRuns() {
  // A watched page may have no runs yet to check the terms against.
  const terms = runs.length ? termsOf(state.get("filter") ?? "") : [];
  const [cell, hidden] = [state.getAll("cell"), new Set(state.get("hide")?.split("."))];
  const matching = runs.filter((run) => terms.every(({ test }) => !test || test(run)));
  const listed = matching.filter((run) => cell.every((one) => facts.keys.some((key) => describe(run, [key]) === one)));
  view = { terms, cell, hidden, matching, listed, chosen: listed.filter((run) => !hidden.has(run.id)) };
}

// What narrows the page, in the filter's own words.
const conditionText = () => [...view.terms.flatMap((term) => (term.test ? term.text : [])), ...view.cell].join(" ");

// Under the filter: what was not understood, and each choice that is in force with a way to take it back.
function drawChoices() {
  const drawn = view.chosen.length;
  $("#count").value = drawn === runs.length ? plural(drawn, "run") : `${drawn} of ${runs.length} drawn`;
  const messages = view.terms.flatMap(({ text, problem, remark }) =>
    problem ? `“${text}” is not understood and is left out: ${problem}.` : remark || [],
  );
  $("#filter").ariaInvalid = String(view.terms.some((term) => term.problem));
  fill($("#filter-messages"), messages.join(" "));
  const undo = (id, text, changes) => {
    const onclick = () => {
      update(changes);
      $("#filter").value = state.get("filter") ?? "";
      $("#choices").focus({ preventScroll: true });
    };
    return el("button", { id, onclick, title: "Undo this choice" }, `${text} ✕`);
  };
  const unticked = runs.filter((run) => view.hidden.has(run.id)).length;
  const zooms = without("zoom.");
  fill(
    $("#choices"),
    view.cell.length > 0 && undo("clear-cell", `Cell: ${view.cell.join(" ")}`, { cell: null }),
    unticked > 0 && undo("clear-ticks", `${unticked} unticked`, { hide: null }),
    state.has("sort") && undo("clear-sort", `Sorted by ${state.get("sort")}`, UNSORTED),
    Object.keys(zooms).length > 0 && undo("clear-zoom", "Zoomed", zooms),
    view.chosen.length < runs.length && undo("clear-all", "Show all runs", { filter: null, cell: null, hide: null }),
  );
}
