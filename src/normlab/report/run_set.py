"""A set of runs with their order, labels and colours, for the page and the printed figures alike."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from normlab.comparisons import compare, differing_keys, settings_table
from normlab.comparisons.factors import SEED, Settings, follows, order, shown
from normlab.comparisons.frontier import Bracket, brackets, varies_within_a_cell
from normlab.comparisons.groups import RECOVERED, final_loss, shown_ending
from normlab.comparisons.names import Names, display_label, display_names, names_in
from normlab.comparisons.rates import RATE
from normlab.errors import RunError
from normlab.judge.formatting import printable
from normlab.judge.record import number
from normlab.report.palette import INK, METHOD_KEYS, colours_of
from normlab.runs import Run
from normlab.runs.private import shareable

# `name` is what a user calls a run of their own model.
_METHOD_KEYS = (*METHOD_KEYS, "name")
_MOST_LINES_IN_A_PANEL = 6
_MOST_PANELS = 10
ABSENT = shown(None)


@dataclass(frozen=True, eq=False)
class Entry:
    run: Run
    settings: dict[str, str]
    """The differing settings, as text."""
    colour: str
    ending: str
    """In the words of `shown_ending`."""
    loss: float | None
    """The final loss that comparisons use; none for a run that diverged, crashed or still goes on."""
    floor: float | None
    names: Names
    """Those of this run alone."""
    shared_names: Names
    """Those that hold for all runs of the set."""
    naming_keys: set[str]
    """Runs that agree on these have the same names."""

    def describe(self, keys: Iterable[str]) -> str:
        return "  ".join(f"{key}={self.settings[key]}" for key in keys)

    def title(self, keys: Iterable[str]) -> str:
        """As `describe`, with the methods' display names. It stands for all runs that agree on the keys."""
        keys = list(keys)
        names = self.names if self.naming_keys <= set(keys) else self.shared_names
        given = self._given(keys)
        # Another tool's log has few of normlab's settings, so its own name stands for them.
        lacking = self.log_name if len(given) < len(keys) and "name" not in given else None
        title = ", ".join(filter(None, [lacking, printable(display_label(self.settings, given, names))]))
        return title or ", ".join(f"no {key}" for key in keys)

    def _given(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if self.settings[key] != ABSENT]

    @property
    def log_name(self) -> str | None:
        return printable(str(self.run.config.get("name") or self.run.name)) if self.run.is_log else None

    @property
    def label(self) -> str:
        parts = ["name" not in self.settings and self.log_name, self.describe(self._given(self.settings))]
        return "  ".join(part for part in parts if part) or printable(self.run.name)

    @property
    def has_ended(self) -> bool:
        return self.ending not in ("crashed", "unfinished")

    @property
    def has_learned(self) -> bool:
        return self.ending in ("learned", RECOVERED)

    @property
    def is_judged(self) -> bool:
        return self.has_learned or self.ending in ("stalled", "diverged")


@dataclass(frozen=True)
class FrontierRow:
    label: str
    title: str
    """The label with display names."""
    colour: str
    bracket: Bracket
    entries: list[Entry]


class RunSet:
    def __init__(self, runs: Iterable[Run], baseline: Sequence[str] = ()) -> None:
        runs = list(map(shareable, runs))
        self.comparison = compare(runs, baseline=baseline)
        # A copy of a run is not another seed; the comparison's warnings name it.
        counted = {run for group in self.comparison.groups for run in group.runs}
        runs = [run for run in runs if run in counted]
        self.runs = runs
        self.loss_label = "Validation loss" if self.comparison.metric == "val_loss" else "Final training loss"
        self.unit = " (nats)" * self.comparison.is_in_nats
        keys, table = differing_keys(runs), settings_table(runs)
        self.values = {key: _in_order([settings.get(key) for settings in table]) for key in keys}
        methods = [key for key in _METHOD_KEYS if key in keys]
        swept = methods + [key for key in keys if key not in (*methods, SEED)]
        # The rate usually gets an axis or the panels, so any other setting has more use for the colour.
        others = sorted(swept, key=lambda key: key == RATE)
        self.colour_key = max(methods or others[:1], key=lambda key: len(self.values[key]), default=None)
        self.swept = sorted(swept, key=lambda key: key != self.colour_key)
        """The differing keys but `seed`, with the one that sets the colour first."""
        self.keys = self.swept + [SEED] * (SEED in keys)

        self.names = display_names(runs)
        self.colours = {key: _colours(key, self.values[key], runs) for key in self.swept}
        entries, naming_keys = [], _naming_keys(runs, table, self.keys)
        for run, row in zip(runs, table, strict=True):
            settings = {key: _text(row.get(key)) for key in self.keys}
            placement = str(run.config.get("placement", "pre"))
            own = _colours("placement", [placement], [run])[placement]
            entries.append(
                Entry(
                    run=run,
                    settings=settings,
                    colour=self.colours[key][settings[key]] if (key := self.colour_key) else own,
                    ending=shown_ending(run),
                    loss=final_loss(run, self.comparison.metric),
                    floor=number(run.summary.get("floor_loss")),
                    names=names_in([run], self.names),
                    shared_names=self.names,
                    naming_keys=naming_keys,
                )
            )
        self.entries = self._sorted(entries, self.keys)

    def coloured_by(self, key: str) -> Self:
        """The same runs with a colour for each value of another setting."""
        if key not in self.swept:
            raise RunError(f"Lines need a setting that differs: {', '.join(self.swept) or 'none does'}.")
        other = copy.copy(self)
        other.colour_key = key
        other.entries = [replace(one, colour=self.colours[key][one.settings[key]]) for one in self.entries]
        return other

    def by(self, keys: Sequence[str], entries: Iterable[Entry] | None = None) -> list[list[Entry]]:
        """The entries, or some of them, in groups that agree on the keys, in the order of their values."""
        groups = defaultdict(list)
        for entry in self._sorted(self.entries if entries is None else entries, keys):
            groups[entry.describe(keys)].append(entry)
        return list(groups.values())

    def distinguishing(self, keys: Iterable[str], given: Iterable[str | None] = ()) -> list[str]:
        """Those of the keys that neither the given ones nor an earlier one already implies."""
        known, kept = [key for key in given if key in self.keys], list[str]()
        for key in keys:
            if len(self.by([*known, *kept, key])) > len(self.by([*known, *kept])):
                kept.append(key)
        return kept

    @property
    def colour_keys(self) -> list[str]:
        """What a colour stands for: its own setting, and any that always changes with it."""
        return [
            key
            for key in self.swept
            if key == self.colour_key or not self.distinguishing([key], [self.colour_key])
        ]

    def split_key(self, besides: Sequence[str] = ()) -> str | None:
        """The setting to give a panel for each value of, when one panel would hold too many lines."""
        keys = [key for key in self.swept if key not in besides]
        fit = [key for key in keys if key != self.colour_key and len(self.values[key]) <= _MOST_PANELS]
        if len(self.by(keys)) <= _MOST_LINES_IN_A_PANEL:
            return None
        return max(fit, key=lambda key: len(self.values[key]), default=None)

    def panel_key(self, asked: str | None, besides: Sequence[str] = ()) -> str | None:
        """The setting that was asked for, or else `split_key`. One that does not differ makes one panel."""
        if not asked:
            return self.split_key(besides)
        if asked not in self.keys and not any(asked in entry.run.config for entry in self.entries):
            raise RunError(f"The runs have no setting {asked} to split the panels by.")
        return asked if asked in self.keys else None

    @property
    def map_columns(self) -> str | None:
        """The setting that a stability map has across, unless the reader chooses."""
        return next((key for key in (RATE, "depth", *self.swept[::-1]) if key in self.swept), None)

    def frontier(self) -> list[FrontierRow]:
        """The brackets of the cells that were tried at several rates. Seeds that agree share a row."""
        entry_of = {entry.run: entry for entry in self.entries}
        keys = [key for key in self.swept if not varies_within_a_cell(key)]
        alike = defaultdict(list)
        for bracket in brackets(entry_of):
            if len({run.config[RATE] for run in bracket.runs}) > 1:
                alike[entry_of[bracket.runs[0]].describe(keys), bracket.describe()].append(bracket)
        rows = []
        for (cell, _), same in alike.items():
            entries = [entry_of[run] for bracket in same for run in bracket.runs]
            seeds = ",".join(dict.fromkeys(one.settings[SEED] for one in entries if SEED in one.settings))
            label, title = (
                gap.join(filter(None, [text, seeds and f"seed={seeds}"])) or "all runs"
                for gap, text in (("  ", cell), (", ", entries[0].title(keys)))
            )
            rows.append(FrontierRow(label, title, self.colour_across(RATE, entries[0]), same[0], entries))
        return sorted(rows, key=lambda row: self._ranks(row.entries[0], keys))

    def colour_across(self, key: str, entry: Entry) -> str:
        """The colour of a line that runs through all values of the key."""
        return INK if key == self.colour_key else entry.colour

    def _sorted(self, entries: Iterable[Entry], keys: Sequence[str]) -> list[Entry]:
        return sorted(entries, key=lambda entry: self._ranks(entry, keys))

    def _ranks(self, entry: Entry, keys: Sequence[str]) -> list[int]:
        return [self.values[key].index(entry.settings[key]) for key in keys]


def _naming_keys(runs: list[Run], table: list[Settings], keys: list[str]) -> set[str]:
    named = [row | {"labels": run.summary.get("labels")} for run, row in zip(runs, table, strict=True)]
    needed = set(keys)
    for key in reversed(keys):
        if follows(named, "labels", list(needed - {key})):
            needed.remove(key)
    return needed


def _colours(key: str, values: list[str], runs: list[Run]) -> dict[str, str]:
    own = {_text(run.config.get(key)) for run in runs if key in (run.summary.get("plugins") or ())}
    return colours_of(key, values, own)


def _text(value: object) -> str:
    return printable(shown(value))


def _in_order(values: list[object]) -> list[str]:
    return list(dict.fromkeys(map(_text, sorted(values, key=order))))
