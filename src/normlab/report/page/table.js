// The table of runs.

const UNSORTED = { sort: null, order: null };
const gapOf = (run) => (run.loss == null || run.floor == null ? null : run.loss - run.floor);
const ticked = (run) => !view.hidden.has(run.id);

function gapCell(run) {
  const gap = gapOf(run);
  const best = Math.min(-1e-9, ...runs.map((one) => gapOf(one) ?? 0));
  const bar = el("span", { style: `width: ${100 * Math.max(0, (gap ?? 0) / best)}%` });
  const text = gap == null ? "–" : `${gap < 0 ? "−" : "+"}${nats(Math.abs(gap))}`;
  return [text, el("span", { class: "gauge" }, bar)];
}

// Put the finding's step on the slider, and its statistic against depth and in the run's heat map.
function showFinding(run, found) {
  const [first, second] = (facts.findingStatistics[found.kind] ?? []).filter((name) => run.grids[name]);
  if (!first) return showRun(run);
  goTo("depth", {
    ...without("zoom.depth."),
    ...without("zoom.heat."),
    ...(second && { second }),
    first,
    statistic: first,
    step: found.step,
    run: run.id,
    hide: [...view.hidden].filter((id) => id !== run.id).join("."),
  });
}

function findingChip(run, found) {
  const onclick = () => showFinding(run, found);
  return el("button", { id: `${found.kind}-${run.id}`, class: "chip", title: found.evidence, onclick }, found.text);
}

function columns() {
  const name = { title: "run", kind: "setting", cell: (run) => [dot(run), run.name], rank: (run) => run.name };
  const floor = { title: "Against the floor", kind: "number", cell: gapCell, rank: gapOf };
  return [
    ...(facts.keys.length ? [] : [name]),
    ...facts.keys.map((key, index) => ({
      title: key,
      kind: "setting",
      cell: (run) => [
        key === (facts.colourKey ?? facts.keys[0]) && dot(run),
        el("span", { class: "name" }, key === facts.colourKey ? valueTitle(run, key) : shownSetting(run, key)),
      ],
      rank: (run) => facts.values[index].indexOf(run.settings[index]),
    })),
    { title: "Outcome", cell: pill, rank: (run) => ENDINGS.indexOf(ending(run)) },
    { title: facts.lossLabel, kind: "number", cell: (run) => nats(run.loss), rank: (run) => run.loss },
    ...(runs.some((run) => run.floor != null) ? [floor] : []),
    {
      title: "Steps",
      kind: "number",
      cell: (run) => (run.planned > run.steps ? `${run.steps} of ${run.planned}` : `${run.steps}`),
      rank: (run) => run.steps,
    },
    {
      title: "Findings",
      kind: "findings",
      cell: (run) => run.findings.map((found) => findingChip(run, found)),
      rank: (run) => run.findings[0]?.step,
    },
  ];
}

function sorted(some) {
  const column = columns().find(({ title }) => title === read("sort"));
  if (!column) return some;
  const direction = read("order") === "descending" ? -1 : 1;
  return [...some].sort((a, b) => {
    const [x, y] = [column.rank(a), column.rank(b)];
    // What is missing comes last in both directions.
    if (x == null || y == null) return (x == null) - (y == null);
    return (x < y ? -1 : +(x > y)) * direction;
  });
}

function tickBox(id, some, label) {
  const onchange = ({ target }) => {
    const ids = some.map((run) => run.id);
    const others = [...view.hidden].filter((one) => !ids.includes(one));
    update({ hide: [...others, ...(target.checked ? [] : ids)].join(".") });
  };
  const checked = some.every(ticked);
  const indeterminate = some.some(ticked) && !checked;
  return el("input", { id, type: "checkbox", "aria-label": label, checked, indeterminate, onchange });
}

function drawTable() {
  const [shown, all] = [sorted(view.listed), columns()];
  const heading = ({ title, kind }) => {
    const order = read("sort") === title && (read("order") ?? "ascending");
    const onclick = () =>
      update(order === "descending" ? UNSORTED : { sort: title, order: order ? "descending" : null });
    return el("th", { class: kind, "aria-sort": order }, el("button", { id: `sort-${title}`, onclick }, title));
  };
  const row = (run) =>
    el(
      "tr",
      { id: `row-${run.id}` },
      el("td", {}, tickBox(`tick-${run.id}`, [run], `Draw ${run.label}`)),
      all.map(({ title, kind, cell }) =>
        el("td", { class: kind, "data-heading": title, title: kind === "setting" && run.label }, cell(run)),
      ),
      el("td", {}, el("button", { id: `explain-${run.id}`, class: "link", onclick: () => showRun(run) }, "explain")),
    );
  const why = view.matching.length ? "No run of the chosen cell matches the filter." : "No run matches the filter.";
  const nothing = el("td", { class: "empty", colspan: all.length + 2 }, runs.length ? why : "No runs yet.");
  fill(
    $("#runs"),
    el("thead", {}, el("tr", {}, el("th", {}, tickBox("tick-all", shown, "Draw all")), all.map(heading), el("th"))),
    el("tbody", {}, shown.length ? shown.map(row) : el("tr", {}, nothing)),
  );
  $("#floor-meaning").hidden = runs.every((run) => run.floor == null);
}
