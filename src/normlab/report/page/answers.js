// The first screen's question: is the difference real? The verdicts of `normlab ablate`, then those of `compare`.

const MOST_ANSWERS = 3;

function ablationAnswer({ id, headline, sentences, table }) {
  const said = el("p", {}, el("b", {}, `${headline}. `), sentences.join(" "));
  const checks = () => disclosure(`checks-${id}`, { class: "aside" }, table.title, plainTable(table, `rows-${id}`));
  return [said, table.rows.length > 0 && checks()];
}

function comparisonAnswers() {
  const listed = facts.differences.filter((one) => one.runs.some(isListed));
  if (!listed.length) return [];
  const real = listed.filter((one) => one.isApart).length;
  const count = listed[1] && `A difference in loss is shown for ${real || "none"} of the ${listed.length} pairs. `;
  const item = ({ pair, verdict, evidence }) => el("li", {}, `${pair}. `, el("b", {}, `${verdict}.`), ` ${evidence}`);
  const onclick = () => goTo("table-differences", toggled("table-differences", true));
  const more = listed.length - MOST_ANSWERS;
  return [
    el("ul", {}, listed.slice(0, MOST_ANSWERS).map(item)),
    el(
      "p",
      { class: "caption" },
      count,
      listed.some((one) => one.wants_seeds) && [
        el("code", {}, "normlab compare"),
        " prints the commands for more seeds. ",
      ],
      outsideNote("answer", runsAt(listed.flatMap((one) => one.runs)), view.listed),
      el(
        "button",
        { id: "all-differences", class: "link", onclick },
        more > 0 ? `${more} more, in the table` : "The table",
      ),
    ),
  ];
}

function drawAnswers() {
  // An ablation's runs are at many rates and lengths, and its verdict is the comparison that was meant.
  const answers = facts.ablations.length ? facts.ablations.flatMap(ablationAnswer) : comparisonAnswers();
  $("#answers").hidden = !answers.length;
  fill($("#answers"), el("h2", {}, "Is the difference real?"), answers);
}
