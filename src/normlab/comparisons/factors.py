"""Which settings tell runs apart, and which merely follow from those."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from normlab.config import GROUPS
from normlab.config.keys import recorded_by
from normlab.config.overrides import key_of
from normlab.judge.record import number
from normlab.runs import Run

SEED = "seed"
# What tells runs apart although no setting says so.
TEXT, BRANCH, SOURCE, CODE = "text", "branch", "source", "code"
_HASH_LETTERS = 8

Settings = dict[str, Any]


def settings_of(run: Run) -> Settings:
    """The settings that decide the run's record, with text, branch, source and code."""
    summary = run.summary
    settings = recorded_by(run.config)
    parent = summary.get("parent")
    origin = {
        BRANCH: f"{_last_part(parent.get('run'))}@{parent.get('step')}" if isinstance(parent, dict) else "no",
        SOURCE: summary.get("source") or "train",
        TEXT: str(summary.get("data_hash") or "")[:_HASH_LETTERS],
        CODE: str(summary.get("code_hash") or "")[:_HASH_LETTERS],
    }
    return settings | {key: value for key, value in origin.items() if value and key not in settings}


def settings_table(runs: Sequence[Run]) -> list[Settings]:
    """Each run's settings, with texts under their file's name where that tells them apart."""
    table = [settings_of(run) for run in runs]
    names: dict[str, str] = {}
    for run, settings in zip(runs, table, strict=True):
        if TEXT in settings and TEXT not in run.config:
            names.setdefault(
                settings[TEXT], _last_part(run.config.get("data.path") or run.config.get("data"))
            )
    taken = list(names.values())
    labels = {
        text: name if taken.count(name) == 1 else f"{name} {text}" for text, name in names.items() if name
    }
    for run, settings in zip(runs, table, strict=True):
        if TEXT in settings and TEXT not in run.config:
            settings[TEXT] = labels.get(settings[TEXT], settings[TEXT])
    # A run that crashed before it had read its text is not on a text of its own.
    for key in (TEXT, CODE):
        if len(known := {frozen(settings[key]): settings[key] for settings in table if key in settings}) == 1:
            for settings in table:
                if settings[SOURCE] == "train":
                    settings.setdefault(key, *known.values())
    return table


def differing_keys(runs: Sequence[Run]) -> list[str]:
    """The fewest keys that label the runs: what was asked for and differs, and what does not follow from it.

    `seed` comes last. The keys text, branch, source and code are not in a config; see `settings_table`.
    """
    table = settings_table(runs)
    return [*factors(runs, table), *([SEED] if varies(table, SEED) else [])]


def factors(runs: Sequence[Run], table: Sequence[Settings]) -> list[str]:
    every = [key for key in dict.fromkeys(key for settings in table for key in settings) if key != SEED]
    asked = {key for run in runs for key in _asked(run)}
    varying = [key for key in every if varies(table, key)]
    keys = [key for key in varying if key in asked or key == BRANCH]
    if TEXT in varying and not follows(table, TEXT, [key for key in keys if _names_text(key)]):
        keys.append(TEXT)
    # Defaults that changed between releases, or an edited model, still must not be pooled as seeds.
    rest = sorted(varying, key=lambda key: (key != SOURCE, key not in GROUPS, key == CODE))
    for key in [*rest, *(key for key in every if key in asked)]:
        if not follows(table, key, keys):
            keys.append(key)
    return [key for key in every if key in keys]


def consequences(table: Sequence[Settings], keys: Sequence[str]) -> list[str]:
    """What else differs, as a sentence for each setting that brings it along."""
    brought: dict[str, dict[str, Any]] = {}
    for key in dict.fromkeys(key for settings in table for key in settings):
        own_parameter = key.partition(".")[0] in keys
        if key in (*keys, SEED, TEXT, CODE, SOURCE) or own_parameter or not varies(table, key):
            continue
        leaders = next(([leader] for leader in keys if follows(table, key, [leader])), list(keys))
        values = {label(settings, leaders): settings[key] for settings in table if key in settings}
        tally = [frozen(value) for value in values.values()]
        usual = max(tally, key=tally.count)
        for leader, value in values.items():
            if frozen(value) != usual or tally.count(usual) == 1:
                brought.setdefault(leader, {})[key] = value
    return [f"{leader} comes with {label(values, list(values))}." for leader, values in brought.items()]


def varies(table: Sequence[Settings], key: str) -> bool:
    """Whether the runs that have the key disagree on it."""
    return len({frozen(settings[key]) for settings in table if key in settings}) > 1


def follows(table: Sequence[Settings], key: str, leaders: Sequence[str]) -> bool:
    """Whether runs that agree on the leaders always agree on the key."""
    seen: dict[Hashable, Hashable] = {}
    pairs = ((identity(settings, leaders), frozen(settings.get(key))) for settings in table)
    return all(seen.setdefault(leader, value) == value for leader, value in pairs)


def identity(settings: Mapping[str, Any], keys: Sequence[str]) -> tuple[Hashable, ...]:
    return tuple(frozen(settings.get(key)) for key in keys)


def frozen(value: Any) -> Hashable:
    """A stand-in that can be hashed and equals itself, which lists and NaN cannot."""
    return (
        value if value is None or (isinstance(value, str | int | float) and value == value) else repr(value)
    )


def order(value: Any) -> tuple[bool, bool, float, str]:
    """Numbers by size, then text, then what is missing."""
    return value is None, number(value) is None, number(value) or 0.0, str(value)


def shown(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return str(value).lower()
    # Twelve digits drop a float's noise, and keep close rates apart.
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def label(settings: Mapping[str, Any], keys: Sequence[str]) -> str:
    return " ".join(f"{key}={shown(settings[key])}" for key in keys if settings.get(key) is not None)


def _asked(run: Run) -> set[str]:
    overrides = run.summary.get("overrides")
    if isinstance(overrides, list):
        return {key_of(str(override)) for override in overrides}
    return {str(key) for key in run.config if str(key).partition(".")[0] not in GROUPS or key in GROUPS}


def _names_text(key: str) -> bool:
    return key.partition(".")[0] in ("data", "tokenizer")


def _last_part(path: Any) -> str:
    # The Windows flavour splits at both kinds of slash, and a record may come from any system.
    return PureWindowsPath(str(path or "")).name
