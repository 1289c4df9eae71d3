// The stability map: survivors for each pair of values of two settings.

const ALL_OTHERS = "";

function mapCell(cell) {
  if (!cell.length) return el("td", {}, "not run");
  const judged = cell.filter((run) => run.ended && run.outcome !== "undecided");
  const learned = judged.filter((run) => run.outcome === "learned");
  const losses = (learned.length ? learned : judged).map((run) => run.loss).filter(Number.isFinite);
  const others = groupBy(
    cell.filter((run) => !learned.includes(run)),
    ending,
  );
  const shade = facts.survival[learned.length === judged.length ? 2 : learned.length ? 1 : 0];
  const alone = state.unticked.length > 0 && filtered().every((run) => ticked(run) === cell.includes(run));
  const onclick = () => {
    state.unticked = alone ? [] : runs.filter((run) => !cell.includes(run)).map((run) => run.path);
    drawAll();
  };
  const button = el(
    "button",
    { style: `background: ${judged.length ? shade : "#eceef1"}`, "aria-pressed": String(alone), onclick },
    el("b", {}, judged.length ? `${learned.length} of ${judged.length}` : "–"),
    losses.length > 0 && el("span", {}, `loss ${nats(mean(losses))}`),
    el("span", {}, [...others].map(([word, some]) => `${some.length} ${word}`).join(", ")),
  );
  return el("td", {}, button);
}

function drawMap() {
  if (!showSection("map", swept.length)) return;
  const menu = (keys) => keys.map((key) => [key, key]);
  bindMenu($("#map-columns"), "mapColumns", menu(swept), facts.mapColumns, drawMap);
  const others = distinguishing(
    runs,
    swept.filter((key) => key !== state.mapColumns),
  );
  const offered = menu(swept.filter((key) => key !== state.mapColumns));
  if (offered.length !== 1) offered.push([ALL_OTHERS, "all other settings"]);
  const few = groupBy(runs, (run) => describe(run, others)).size <= 16;
  bindMenu($("#map-rows"), "mapRows", offered, few ? ALL_OTHERS : others[0], drawMap);

  const shown = filtered();
  const rowKeys = state.mapRows === ALL_OTHERS ? others : [state.mapRows];
  const columns = unique(inOrder(shown, [state.mapColumns]).map((run) => setting(run, state.mapColumns)));
  const rows = [...groupBy(inOrder(shown, rowKeys), (run) => describe(run, rowKeys)).values()];
  const row = (some) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, rowKeys.length === 1 ? setting(some[0], rowKeys[0]) : describe(some[0], rowKeys)),
      columns.map((value) => mapCell(some.filter((run) => setting(run, state.mapColumns) === value))),
    );
  const corner = el("th", { class: "corner" }, rowKeys.length === 1 && `${rowKeys[0]} ↓  `, `${state.mapColumns} →`);
  $("#map-grid").replaceChildren(
    el(
      "tr",
      {},
      corner,
      columns.map((value) => el("th", { scope: "col" }, value)),
    ),
    ...rows.map(row),
  );
  const pooled = distinguishing(shown, facts.keys, [...rowKeys, state.mapColumns]);
  $("#map-pooled").textContent = pooled.length ? `A cell pools every ${pooled.join(" and ")}.` : "";
}
