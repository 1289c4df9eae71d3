"""What an undecided claim would need to be decided."""

from normlab.config.overrides import spell
from normlab.experiments.measures import BEST_RATE, COUNTS
from normlab.experiments.verdicts import LEAST_SEEDS, UNDECIDED, Conclusion, JudgedCheck


def what_it_needs(conclusion: Conclusion) -> str:
    """A sentence or two; empty for a claim that is decided."""
    if conclusion.verdict != UNDECIDED:
        return ""
    if conclusion.deciding.check.premise:
        return (
            _to_mend(conclusion.deciding)
            or f'It needs a set-up in which its premise holds: "{conclusion.deciding.check.label}".'
        )
    obstacles = []
    for result in conclusion.results:
        check, estimate = result.check, result.reading.estimate
        if result.verdict != UNDECIDED:
            continue
        if estimate is None:
            obstacles.append(f'It needs the runs behind "{check.label}", each with a finite value.')
        elif result.flaws:
            obstacles.append(_to_mend(result))
        elif check.measure in COUNTS:
            obstacles.append(
                f'The seeds disagree on "{check.label}". The check needs all of them to agree, so more seeds '
                "cannot decide it."
            )
    # No number of seeds is promised: the interval includes the bound, and so the true value may lie on it.
    return next(
        iter(obstacles), "It needs more seeds, and none may be enough if the true value lies on a bound."
    )


def _to_mend(result: JudgedCheck) -> str:
    check, needs = result.check, []
    if "too few seeds" in result.flaws:
        needs.append(f"at least {LEAST_SEEDS} seeds" + ", in tuning too" * (check.measure == BEST_RATE))
    if "no baseline learns" in result.flaws:
        needs.append("a baseline that learns on every seed")
    if edges := [
        f"the {cell.edge} one tried for {' '.join(spell(*pair) for pair in side.items()) or 'its model'}"
        for side, cell in zip(check.sides, result.reading.cells, strict=True)
        if cell.edge
    ]:
        needs.append(f"a wider grid, since the best rate is {' and '.join(edges)}")
    return f"It needs {', and '.join(needs)}." if needs else ""
