// The table of runs, and each run's own page at the bottom.

const gapOf = (run) => (run.loss == null || run.floor == null ? null : run.loss - run.floor);
const ENDINGS = ["learned", "undecided", "running", "interrupted", "stalled", "diverged", "crashed"];

function gapCell(run) {
  const gap = gapOf(run);
  const best = Math.min(-1e-9, ...runs.map((one) => gapOf(one) ?? 0));
  const bar = el("span", { style: `width: ${100 * Math.max(0, (gap ?? 0) / best)}%` });
  const text = gap == null ? "–" : `${gap < 0 ? "−" : "+"}${nats(Math.abs(gap))}`;
  return [text, el("span", { class: "gauge" }, bar)];
}

const findingChips = (run) =>
  run.findings.map((found) =>
    el(
      "span",
      { class: "chip", title: found.evidence },
      `${found.kind}, step ${found.step}${found.layers && `, ${found.layers}`}`,
    ),
  );

const COLUMNS = [
  ...(facts.keys.length
    ? []
    : [{ title: "run", kind: "setting", cell: (run) => [dot(run), run.name], rank: (run) => run.name }]),
  ...facts.keys.map((key, index) => ({
    title: key,
    kind: "setting",
    cell: (run) => [key === (facts.colourKey ?? facts.keys[0]) && dot(run), run.settings[index]],
    rank: (run) => facts.values[index].indexOf(run.settings[index]),
  })),
  { title: "Outcome", cell: pill, rank: (run) => ENDINGS.indexOf(ending(run)) },
  { title: facts.lossLabel, kind: "number", cell: (run) => nats(run.loss), rank: (run) => run.loss },
  { title: "Against the floor", kind: "number", cell: gapCell, rank: gapOf },
  {
    title: "Steps",
    kind: "number",
    cell: (run) => (run.planned > run.steps ? `${run.steps} of ${run.planned}` : `${run.steps}`),
    rank: (run) => run.steps,
  },
  { title: "Findings", kind: "findings", cell: findingChips, rank: (run) => run.findings[0]?.step },
];

function sorted(some) {
  const column = COLUMNS.find(({ title }) => title === state.sort);
  if (!column) return some;
  return [...some].sort((a, b) => {
    const [x, y] = [column.rank(a), column.rank(b)];
    // What is missing comes last in both directions.
    if (x == null || y == null) return (x == null) - (y == null);
    return (x < y ? -1 : +(x > y)) * (state.descending ? -1 : 1);
  });
}

function tick(some, on) {
  const paths = some.map((run) => run.path);
  state.unticked = on ? state.unticked.filter((path) => !paths.includes(path)) : unique([...state.unticked, ...paths]);
  drawAll();
}

function drawTable() {
  const shown = sorted(filtered());
  const box = (some, label) =>
    el("input", {
      type: "checkbox",
      "aria-label": label,
      checked: some.every(ticked),
      onchange: (event) => tick(some, event.target.checked),
    });
  const heading = ({ title, kind }) => {
    const onclick = () => {
      Object.assign(state, { descending: state.sort === title && !state.descending, sort: title });
      drawTable();
      drawLayers();
    };
    const order = state.sort === title && (state.descending ? "descending" : "ascending");
    return el("th", { class: kind, "aria-sort": order }, el("button", { onclick }, title));
  };
  const row = (run) => {
    const onclick = () => ($(`#run-${runs.indexOf(run)}`).open = true);
    return el(
      "tr",
      {},
      el("td", {}, box([run], `Draw ${run.label}`)),
      COLUMNS.map(({ kind, cell }) => el("td", { class: kind, title: kind === "setting" && run.name }, cell(run))),
      el("td", {}, el("a", { href: `#run-${runs.indexOf(run)}`, onclick }, "explain")),
    );
  };
  const all = box(shown, "Draw all");
  all.indeterminate = shown.some(ticked) && !shown.every(ticked);
  const nothing = el(
    "td",
    { class: "empty", colspan: COLUMNS.length + 2 },
    runs.length ? "No run matches the filter." : "No runs yet.",
  );
  $("#runs").replaceChildren(
    el("thead", {}, el("tr", {}, el("th", {}, all), COLUMNS.map(heading), el("th"))),
    el("tbody", {}, shown.length ? shown.map(row) : el("tr", {}, nothing)),
  );
  const drawn = chosen().length;
  $("#count").value = drawn === runs.length ? plural(drawn, "run") : `${drawn} of ${runs.length} drawn`;
}

function commandBox(command) {
  const code = el("code", {}, command);
  const onclick = ({ target }) => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(command).then(
      () => (target.textContent = "Copied"),
      () => {},
    );
  };
  return el("div", { class: "command" }, code, el("button", { onclick }, "Copy"));
}

function listed(heading, items) {
  const item = ([title, text, command]) =>
    el("li", {}, el("b", {}, `${title}. `), text, command ? commandBox(command) : null);
  return items.length ? [el("h3", {}, heading), el("ol", {}, items.map(item))] : [];
}

function runDetails(run) {
  const ontoggle = ({ target }) => {
    state.opened = state.opened.filter((path) => path !== run.path).concat(target.open ? [run.path] : []);
  };
  const line = ([key, value]) =>
    el("li", {}, el("span", { class: facts.keys.includes(key) && "differs" }, `${key}=${value}`));
  return el(
    "details",
    { id: `run-${runs.indexOf(run)}`, open: state.opened.includes(run.path), ontoggle },
    el("summary", {}, dot(run), el("b", {}, run.label), pill(run), el("span", { class: "path" }, run.path)),
    el(
      "div",
      { class: "run" },
      [run.headline, ...run.notes].map((text) => el("p", {}, text)),
      listed("What happened, in order", run.events),
      listed("Worth trying next", run.suggestions),
      el("h3", {}, "To repeat it"),
      run.command
        ? commandBox(run.command)
        : "It was recorded from a training loop of its own, so there is no command.",
      el("details", { class: "config" }, el("summary", {}, "Configuration"), el("ul", {}, run.config.map(line))),
    ),
  );
}

function drawDetails() {
  showSection("details", runs.length);
  $("#run-list").replaceChildren(...filtered().map(runDetails));
}
