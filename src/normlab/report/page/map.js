// The stability map: survivors for each pair of values of two settings.

const ALL_OTHERS = "all other settings";

function mapCell(cell, keys) {
  if (!cell.some((run) => view.matching.includes(run))) return el("td", {}, cell.length ? "hidden" : "not run");
  const [text, share, loss, others] = facts.cells[ascending(cell.map((run) => runs.indexOf(run)))];
  const terms = keys.map((key) => describe(cell[0], [key])).sort();
  const pressed = JSON.stringify(terms) === JSON.stringify(readAll("cell"));
  const onclick = () => update({ cell: pressed ? null : terms });
  const button = el(
    "button",
    { id: `cell-${terms}`, class: share, "aria-pressed": String(pressed), onclick },
    el("b", {}, text),
    loss != null && el("span", {}, `loss ${nats(loss)}`),
    el("span", {}, others),
  );
  return el("td", {}, button);
}

function drawMap() {
  if (!showSection("map", swept.length)) return;
  const menu = (keys) => keys.map((key) => [key, key]);
  const across = bindMenu($("#map-columns"), "columns", menu(swept), facts.mapColumns);
  const rest = swept.filter((key) => key !== across);
  const others = distinguishing(runs, rest);
  const offered = menu(rest.length === 1 ? rest : [...rest, ALL_OTHERS]);
  const down = bindMenu($("#map-rows"), "rows", offered, kindsOf(view.matching, others) <= 16 ? ALL_OTHERS : others[0]);

  const shown = view.matching;
  const rowKeys = down === ALL_OTHERS ? others : [down];
  const rows = groupsOf(runs, rowKeys).filter((some) => some.some((run) => shown.includes(run)));
  const columns = groupsOf(shown, [across]).map(([run]) => run);
  // A narrow screen breaks a label between its settings, and never inside one.
  const label = (run) =>
    rowKeys.length === 1 ? [valueTitle(run, rowKeys[0])] : unique(rowKeys.map((key) => titleOf(run, [key])));
  const row = (some) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, ...label(some[0]).map((text) => el("span", {}, text))),
      columns.map((first) =>
        mapCell(
          some.filter((run) => setting(run, across) === setting(first, across)),
          [...rowKeys, across],
        ),
      ),
    );
  const corner = el(
    "th",
    { class: "corner" },
    rowKeys.length === 1 && el("span", {}, `${rowKeys[0]} ↓`),
    el("span", {}, `${across} →`),
  );
  const headings = columns.map((run) => el("th", { scope: "col" }, valueTitle(run, across)));
  fill($("#map-grid"), el("tr", {}, corner, headings), rows.map(row));
  const pooled = distinguishing(runs, facts.keys, [...rowKeys, across]);
  const covered = groupsOf(runs, [...rowKeys, across]).filter((cell) => cell.some((run) => shown.includes(run)));
  fill(
    $("#map-covers"),
    pooled.length > 0 && `A cell combines the runs of every ${pooled.join(" and ")}. `,
    outsideNote("cell", covered.flat(), shown),
    view.chosen.length < shown.length &&
      `The map keeps all ${plural(shown.length, "run")} that pass the filter, so that you can choose another cell. `,
  );
}
