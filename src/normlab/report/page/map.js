// The stability map: survivors for each pair of values of two settings.

const ALL_OTHERS = "all other settings";

function mapCell(cell, keys) {
  if (!cell.length) return el("td", {}, view.matching.length < runs.length ? "none" : "not run");
  const judged = cell.filter((run) => run.ended && run.outcome !== "undecided");
  const learned = judged.filter((run) => run.outcome === "learned");
  const losses = (learned.length ? learned : judged).map((run) => run.loss).filter(Number.isFinite);
  const smooth = learned.filter((run) => !hasRecovered(run));
  const share = !judged.length ? "unjudged" : smooth.length === judged.length ? "all" : learned[0] ? "some" : "none";
  const terms = keys.map((key) => describe(cell[0], [key])).sort();
  const pressed = JSON.stringify(terms) === JSON.stringify(readAll("cell"));
  const onclick = () => update({ cell: pressed ? null : terms });
  const button = el(
    "button",
    { id: `cell-${terms}`, class: share, "aria-pressed": String(pressed), onclick },
    el("b", {}, judged.length ? `${learned.length} of ${judged.length}` : "–"),
    losses.length > 0 && el("span", {}, `loss ${nats(mean(losses))}`),
    el("span", {}, outcomeCounts(cell.filter((run) => !smooth.includes(run)))),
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
  const down = bindMenu($("#map-rows"), "rows", offered, kindsOf(runs, others) <= 16 ? ALL_OTHERS : others[0]);

  const shown = view.matching;
  const rowKeys = down === ALL_OTHERS ? others : [down];
  const columns = groupsOf(shown, [across]).map(([run]) => run);
  // A narrow screen breaks a label between its settings, and never inside one.
  const label = (run) =>
    rowKeys.length === 1 ? [shownSetting(run, rowKeys[0])] : rowKeys.map((key) => titleOf(run, [key]));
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
  const headings = columns.map((run) => el("th", { scope: "col" }, shownSetting(run, across)));
  fill($("#map-grid"), el("tr", {}, corner, headings), groupsOf(shown, rowKeys).map(row));
  const pooled = distinguishing(shown, facts.keys, [...rowKeys, across]);
  fill(
    $("#map-covers"),
    pooled.length > 0 && `A cell combines the runs of every ${pooled.join(" and ")}. `,
    view.chosen.length < shown.length &&
      `The map keeps all ${plural(shown.length, "run")} that pass the filter, so that you can choose another cell. `,
  );
}
