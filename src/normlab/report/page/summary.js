// The sentences at the top, and the tables of `normlab compare`.

const isListed = (index) => view.listed.includes(runs[index]);

// For example "2 learned, 1 stalled".
const outcomeCounts = (some) =>
  [...groupBy(some, ending)]
    .sort(([a], [b]) => ENDINGS.indexOf(a) - ENDINGS.indexOf(b))
    .map(([word, alike]) => `${alike.length} ${word}`)
    .join(", ");

// The search for patterns covers all runs and is done when the page is written. These are counts of a part.
function listedSentences() {
  const some = view.listed;
  if (!some.length) return [`None of the ${runs.length} runs has ${conditionText()}.`];
  const lines = [
    `${some.length} of the ${runs.length} runs ${some[1] ? "have" : "has"} ${conditionText()}: ${outcomeCounts(some)}.`,
  ];
  if (some.length === 1) return [...lines, some[0].headline, ...some[0].notes];
  // Losses on different texts have no best.
  const isOneTask = unique(some.flatMap((run) => run.floor?.toFixed(6) ?? [])).length <= 1;
  const [best, ...others] = facts.ranking.filter((group) => group.runs.some(isListed));
  if (best?.text && others.length && isOneTask) {
    const outside = best.runs.filter((index) => !isListed(index)).length;
    lines.push(best.text + (outside ? ` Its loss also counts ${plural(outside, "run")} that you left out.` : ""));
  }
  const failed = some.filter((run) => run.failure && run.ended && run.findings.length);
  const firsts = failed.map((run) => run.findings.toSorted((a, b) => a.step - b.step)[0]);
  for (const [kind, found] of groupBy(firsts, (one) => one.kind)) {
    const steps = stepsText(found.map((one) => one.step));
    lines.push(`In ${plural(found.length, "failed run")} the first finding is ${kind}, which starts at ${steps}.`);
  }
  for (const [why, alike] of groupBy(some, (run) => run.whyUndecided)) {
    if (why) lines.push(`${plural(alike.length, "run")} ${alike[1] ? "are" : "is"} undecided: ${why}.`);
  }
  return lines;
}

function drawSummary() {
  // The sentences quote these, also when the same runs pass.
  ["filter", "cell"].forEach(readAll);
  const narrowed = view.listed.length < runs.length;
  fill($("#sentences"), listItems(narrowed ? listedSentences() : facts.sentences));
  const note = (id, title, lines, kind, open) =>
    lines.length > 0 && disclosure(id, { class: kind }, title, el("ul", {}, listItems(lines)), open);
  const warning = (id, title, lines) => note(id, `${title} (${lines.length})`, lines, "note", lines.length <= 3);
  fill(
    $("#notes"),
    narrowed && note("all-runs", `The summary of all ${runs.length} runs`, facts.sentences, "aside", false),
    warning("cautions", `Before you compare${narrowed ? `, for all ${runs.length} runs` : ""}`, facts.cautions),
    warning("skipped", "Skipped folders", facts.skipped),
  );
}

// Numbers come from all their runs: a mean over only the seeds that pass a filter could flatter a method.
function outsideNote(what, covered, some) {
  const outside = unique(covered).filter((run) => !some.includes(run)).length;
  return outside
    ? `Each ${what} covers all its runs, so these ${what}s also count ${plural(outside, "run")} that you left out. `
    : "";
}

function plainTable({ header, rows, bold = [] }, id, shown = [...rows.keys()]) {
  const cell = (row) => (text, column) =>
    el("td", {}, bold.some(([i, j]) => i === row && j === column) ? el("b", {}, text) : text);
  const heading = el("tr", {}, ...header.map((name) => el("th", {}, name)));
  const body = shown.map((row) => el("tr", {}, rows[row].map(cell(row))));
  return el("div", { class: "scroll card", id }, el("table", {}, el("thead", {}, heading), el("tbody", {}, body)));
}

function comparisonTable(table) {
  const rows = [...table.rows.keys()].filter((row) => table.runs[row].some(isListed));
  const covered = rows.flatMap((row) => runsAt(table.runs[row]));
  const caption =
    view.listed.length < runs.length &&
    `${rows.length} of ${plural(table.rows.length, "row")}. ${outsideNote("row", covered, view.listed)}` +
      `The best is chosen among all ${runs.length} runs.`;
  return disclosure(`table-${table.name}`, { class: "aside" }, table.title, [
    plainTable(table, `rows-${table.name}`, rows),
    caption && el("p", { class: "caption" }, caption),
  ]);
}

const drawComparisons = () => fill($("#comparisons"), facts.tables.map(comparisonTable));
