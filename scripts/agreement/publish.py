"""Write the ladder's page and figure from its table of runs, and the figures that `normlab ablate` quotes.

python scripts/agreement/publish.py
"""

import argparse
import contextlib
from dataclasses import asdict
from pathlib import Path

from ladder import (
    CHOOSING,
    HERE,
    MISSED,
    PLAN,
    RESULTS,
    RUNGS,
    SCORING,
    SEEDS,
    SEEDS_AT_THE_PROXY,
    Ladder,
    Measured,
    Missing,
    Pair,
    Scores,
    side_of,
)
from matplotlib.figure import Figure

from normlab.ablations.trials import config_of
from normlab.config import search_path
from normlab.config.overrides import key_of
from normlab.report.figures.canvas import SOFT, Plot, style
from normlab.report.palette import COLOURS
from normlab.report.tables import TextTable, markdown_table
from normlab.runs.folder import write_json

QUOTED = HERE.parents[1] / "src" / "normlab" / "ablations" / "agreement.json"
HALVES = {"choosing": CHOOSING, "scoring": SCORING}


def so_far(ladder: Ladder, rung: str, pairs: list[Pair], seeds: int = SEEDS) -> list[Measured]:
    measured = []
    for pair in pairs:
        with contextlib.suppress(Missing):
            measured.append(ladder.measure(rung, pair, seeds))
    return measured


def scores(ladder: Ladder, rung: str, pairs: list[Pair], seeds: int = SEEDS) -> Scores | None:
    """None for a rung that lacks a pair: the pairs that are trained first are no fair sample."""
    measured = so_far(ladder, rung, pairs, seeds)
    return Scores.of(measured) if len(measured) == len(pairs) else None


def flops(ladder: Ladder, rung: str) -> float:
    config = config_of(side_of(rung, ()))
    parameters = int(ladder.baseline_runs(rung)[0]["parameters"])
    return 6.0 * parameters * config.steps * config.batch_size * config.seq_len


def table(header: list[str], rows: list[list[str]]) -> str:
    return markdown_table(TextTable("", header, rows))


def opening(ladder: Ladder, proxy: str | None) -> str:
    if proxy is None:
        done = sum(bool(scores(ladder, rung, CHOOSING)) for rung in PLAN["candidates"])
        return (
            f"**No proxy has been chosen yet, so there is no held-out score.** {done} of {len(PLAN['candidates'])} "
            "candidates are complete on the choosing half, whose ten placements were piloted. Until all are, "
            "`size=proxy` is the rung `steps-2000`, and the scoring half stays untrained."
        )
    settings = {key_of(setting): setting for setting in RUNGS[proxy]}
    chosen = f"With those conditions, the plan chose the rung `{proxy}` as the proxy: `{' '.join(settings.values())}`."
    if (found := quoted(ladder, proxy)) is None:
        return f"{chosen} **Its runs are not complete, so there is no held-out score yet.**"
    lines = {
        "Right signs": ("{right} of {decided}", "more than the next line"),
        "Right signs of always saying that the new one wins": ("{guessed} of {decided}", ""),
        "Rank correlation": ("{correlation:.2f} over {placements} placements", "0.6"),
        "The papers agree where the whole interval says better": ("{better[0]} of {better[1]}", ""),
        "The papers agree where the whole interval says worse": ("{worse[0]} of {worse[1]}", ""),
        "Firm pairs whose whole interval is wrong": ("{misses}", "none"),
    }
    columns = [
        one | one["verdicts"] | {"misses": ", ".join(one["firm_misses"]) or "none"}
        for one in (found["held_out"], found["all"])
    ]
    rows = [[name, *map(text.format_map, columns), bound] for name, (text, bound) in lines.items()]
    header = [f"score, on {SEEDS_AT_THE_PROXY} seeds", "held out", "both halves", "must reach"]
    return f"{chosen}\n\n{table(header, rows)}"


def rung_rows(ladder: Ladder, pairs: list[Pair], rungs: list[str]) -> list[list[str]]:
    rows = []
    for rung in rungs:
        measured, score = so_far(ladder, rung, pairs), scores(ladder, rung, pairs)
        if score is None:
            state = (
                f"incomplete: {len(measured)} of {len(pairs)} pairs"
                if ladder.has_begun(rung, pairs)
                else "not run"
            )
            rows.append([rung, "-", "-", state, "-", "-", "-"])
            continue
        missed = ", ".join(one.pair.name for one in measured if one.is_right is False) or "none"
        cost = [f"{flops(ladder, rung):.1e}", f"{ladder.seconds(rung):.0f}"]
        signs = [f"{score.right} of {score.decided}", str(score.guessed)]
        rows.append([rung, *cost, *signs, f"{score.correlation:.2f}", missed])
    return rows


def pair_table(ladder: Ladder, pairs: list[Pair], rungs: list[str], proxy: str | None) -> str:
    """A column for each rung that has begun."""
    seeds = {rung: SEEDS_AT_THE_PROXY if rung == proxy else SEEDS for rung in rungs}
    columns = {rung: {one.pair: one for one in so_far(ladder, rung, pairs, seeds[rung])} for rung in rungs}
    columns = {rung: measured for rung, measured in columns.items() if measured}
    rows, bold = [], []
    for at, pair in enumerate(pairs):
        rows.append(
            [pair.name + " (firm)" * pair.firm, f"{pair.published:+.3f}" + " (tie)" * (pair.winner == "tie")]
        )
        for rung, one in ((rung, measured.get(pair)) for rung, measured in columns.items()):
            bold += [(at, len(rows[at]))] * bool(one and one.is_right is False)
            text = "-" if one is None else f"{one.difference if rung == proxy else one.difference.mean:+.3f}"
            rows[at].append(text + " †" * bool(one and not (one.new.learned and one.old.learned)))
    return markdown_table(TextTable("", ["pair", "published", *columns], rows, bold))


def sources(pair: Pair) -> list[str]:
    def listed(reports: dict[str, list[float]]) -> str:
        names = {name: f"arXiv:{name}" if name[0].isdigit() else name for name in reports}
        return "; ".join(f"{names[name]} ({len(figures)})" for name, figures in reports.items()) or "-"

    return [pair.name, listed(pair.confirmed), listed(pair.unconfirmed)]


def page(ladder: Ladder, proxy: str | None, has_figure: bool) -> str:
    header = [
        "rung",
        "FLOPs a run",
        "CPU seconds a run",
        "right signs",
        "the new one wins",
        "rank correlation",
        "misses",
    ]
    scored = [rung for rung in PLAN["candidates"] if rung in (*PLAN["also_scored"], proxy)]
    hours = sum(float(row["cpu_s"]) for row in ladder.rows.values()) / 3600
    candidates = list(PLAN["candidates"])
    parts = [
        "# Agreement with published results",
        "Does a small run give the sign that papers find with 60M parameters or more? [The plan](PLAN.md) was fixed "
        "before the first run, except for [two conditions on the proxy](PLAN.md#departures-from-this-plan), which were "
        "added after most or all of the choosing half had been seen. `python scripts/agreement/publish.py` wrote this "
        f"page from the {len(ladder.rows)} runs in [runs.csv](runs.csv), which took {hours:.1f} core-hours.",
        opening(ladder, proxy),
        *["![Right signs and rank correlation against the compute of one run](agreement.png)"] * has_figure,
        "## The choosing half",
        "These pairs were piloted and they choose the proxy, so their scores are not held out. The cost is that of "
        f"one run of the baseline, with FLOPs counted as 6 x parameters x tokens. The scores use {SEEDS} seeds.",
        table(header, rung_rows(ladder, CHOOSING, candidates)),
        "Each figure below is the new method's loss minus the old one's, in nats, and the published one is the median "
        "of the reports. A wrong sign is bold. A dagger marks a pair with a side that learned at no rate, which "
        "`normlab ablate` would not compare by its loss.",
        pair_table(ladder, CHOOSING, candidates, proxy),
        "## The scoring half",
        f"These pairs had no part in choosing the proxy. The first table and the figure use {SEEDS} seeds.",
        table(header, rung_rows(ladder, SCORING, scored)),
        pair_table(ladder, SCORING, candidates, proxy),
        "## Why two pairs are missed",
        f"Each rung here changes [one suspect](PLAN.md#the-suspects) in the set-up of `steps-2000`, and uses {SEEDS} "
        "seeds. All but `large` were chosen after the misses had been seen, and none counts towards a score. "
        "By the plan, a suspect explains a miss only if the difference falls below -0.01.",
        pair_table(ladder, MISSED, ["steps-2000", *PLAN["suspects"]], proxy),
        "## The sources",
        "A language model collected the [published figures](../../scripts/agreement/pairs.yaml), mostly from other "
        "people's copies of the papers, and the winners are model-labelled. A confirmed figure was read a second time, "
        "in a copy of the paper's table. The brackets count each source's figures. Many come from a method's own "
        "authors, and some from runs in which all methods shared one rate.",
        table(["pair", "confirmed", "not confirmed"], [sources(pair) for pair in CHOOSING + SCORING]),
    ]
    return "\n\n".join(parts) + "\n"


@style()
def figure(ladder: Ladder, proxy: str | None) -> Plot | None:
    rows = [
        {"half": half, "rung": rung, "flops": flops(ladder, rung), **asdict(score)}
        for half, pairs in HALVES.items()
        for rung in PLAN["candidates"]
        if (score := scores(ladder, rung, pairs))
    ]
    if not rows:
        return None
    drawn = Figure((9, 3.5), layout="constrained")
    signs, ranks = drawn.subplots(1, 2, sharex=True)
    for half, colour in (("choosing", SOFT), ("scoring", COLOURS[0])):
        points = [row for row in rows if row["half"] == half]
        # The other rungs differ in more than their compute, so no line joins them.
        by_length = [row for row in points if row["rung"].startswith("steps-")]
        for axes, key in ((signs, "right"), (ranks, "correlation")) if points else ():
            label = f"{half} half" + (" (piloted)" if half == "choosing" else " (held out)")
            axes.plot(
                *([row[k] for row in by_length] for k in ("flops", key)), "o-", color=colour, label=label
            )
            for row in (row for row in points if row not in by_length):
                marker = "s^vDPX"[list(RUNGS).index(row["rung"]) % 6]
                label = row["rung"] if half == "choosing" else None
                axes.plot(row["flops"], row[key], marker, color=colour, fillstyle="none", label=label)
        for row in points[:1]:
            signs.axhline(
                row["guessed"], color=colour, linestyle=":", label=f"the new one wins ({half} half)"
            )
    signs.set(ylim=(-0.4, 10.4), ylabel="Right signs, of 10 pairs", xscale="log")
    ranks.set(
        ylim=(min(0, *(row["correlation"] for row in rows)) - 0.05, 1.05),
        ylabel="Rank correlation of placements",
    )
    ranks.axhline(0, color=SOFT, linewidth=0.8)
    for axes in (signs, ranks):
        axes.set(xlabel="FLOPs of one run")
        if proxy:
            axes.axvline(flops(ladder, proxy), color=SOFT, alpha=0.2, linewidth=3, label="size=proxy")
    drawn.legend(*signs.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return Plot(drawn, rows)


def tally(measured: list[Measured]) -> dict:
    """The scores, and how often the papers agree where the whole interval says better, or worse."""
    clear, verdicts = [one for one in measured if one.difference.excludes_zero], {}
    for verdict, sign in (("better", -1), ("worse", 1)):
        given = [one for one in clear if one.difference.mean * sign > 0]
        verdicts[verdict] = [sum(bool(one.is_right) for one in given), len(given)]
    return asdict(Scores.of(measured)) | {"verdicts": verdicts}


def quoted(ladder: Ladder, proxy: str | None) -> dict | None:
    """The held-out pairs flatter the proxy if they happen to be the easier ones, so all pairs are counted too."""
    if proxy is None or not scores(ladder, proxy, CHOOSING + SCORING, SEEDS_AT_THE_PROXY):
        return None
    chosen, held_out = (so_far(ladder, proxy, pairs, SEEDS_AT_THE_PROXY) for pairs in (CHOOSING, SCORING))
    return {"settings": RUNGS[proxy], "held_out": tally(held_out), "all": tally(chosen + held_out)}


@search_path.reading_once()
def publish(ladder: Ladder, folder: Path, for_ablate: Path) -> None:
    proxy = None
    with contextlib.suppress(Missing):
        proxy = ladder.proxy()
    if plot := figure(ladder, proxy):
        plot.save(folder / "agreement", ("png", "pdf"))
    (folder / "README.md").write_text(page(ladder, proxy, bool(plot)), encoding="utf-8")
    write_json(for_ablate, {"proxy": quoted(ladder, proxy)})


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    publish(Ladder(RESULTS / "runs.csv"), RESULTS, QUOTED)
    print(f"Page: {RESULTS / 'README.md'}")
