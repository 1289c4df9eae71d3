"""From one run's settings to a checked Config: which source of a setting wins, and whether its value is valid."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, TypeVar

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from normlab.config import GROUPS, METHOD_GROUPS, Config, derived, hugging_face, rules, search_path
from normlab.config.groups import default_tree
from normlab.config.keys import meaning_of
from normlab.config.overrides import flattened, spell
from normlab.config.schema import HF_MODEL, OF_OUR_MODEL, OUR_MODEL, PRESETS
from normlab.errors import ConfigError, Refused

Value = TypeVar("Value")
_LENGTH = {"steps", "tokens"}


def compose(asked: Mapping[str, Any], collapse: bool = False) -> Config:
    """Weakest first: the defaults, the size preset, the recipe, what the methods prescribe, then `asked`.

    A setting that would have no effect is refused. With `collapse`, as in a sweep, it is dropped with a note.
    """
    asked, notes = dict(asked), []

    def drop(key: str, reason: str) -> None:
        complaint = f"{spell(key, asked.pop(key))} has no effect: {reason}."
        if not collapse:
            raise Refused(complaint)
        notes.append(complaint)

    overridden: list[str] = []
    config, count = _settle(asked, overridden), len(asked)
    settings = config.flat()
    for group in config.placement.about.ignores if config.has("placement") else ():
        if asked.get(group, rules.UNUSED_OPTION[group]) != rules.UNUSED_OPTION[group]:
            for key in [key for key in asked if key.partition(".")[0] == group]:
                drop(key, f"placement={config.placement.name} does not use a {group}")
    if collapse:
        for key in [key for key in asked if key not in settings]:
            drop(key, _owner(key, config))
    for key, reason in rules.inert_keys(config).items():
        if key in asked:
            drop(key, reason)

    if len(asked) < count:
        config = _settle(asked, overridden := [])
        settings = config.flat()
    notes += overridden
    for key in asked:
        if key not in settings:
            raise Refused(f"{spell(key, asked[key])} has no effect: {_owner(key, config)}.")
    if config.tokens is not None:
        config = _settle({**asked, "steps": _steps_for(config, config.tokens, "steps" in asked)}, [])
    for conflict in rules.conflicts(config):
        raise Refused(conflict)
    overrides = tuple(spell(key, value) for key, value in asked.items())
    return config.model_copy(update={"overrides": overrides, "notes": (*notes, *cautions(config))})


def _steps_for(config: Config, tokens: int, has_steps: bool) -> int:
    if has_steps:
        raise ConfigError("tokens= sets steps, so give only one of the two.")
    if tokens < (each := config.batch_size * config.seq_len):
        raise Refused(f"tokens={tokens} is less than one step, which takes batch_size x seq_len = {each:,}.")
    return tokens // each


def overlaid(earlier: Mapping[str, Value], later: Mapping[str, Value]) -> dict[str, Value]:
    """Settings from two sources, of which the later wins. `steps` and `tokens` are two ways to say one thing."""
    replaced = _LENGTH if later.keys() & _LENGTH else set()
    return {key: value for key, value in earlier.items() if key in later or key not in replaced} | dict(later)


def cautions(config: Config) -> Iterator[str]:
    for group in filter(config.has, GROUPS):
        chosen, shipped = getattr(config, group), search_path.shipped(group)
        name = chosen if group in PRESETS else chosen.name
        if name in shipped and search_path.options(group)[name] != shipped[name]:
            yield f"{group}={name} is your own, from ./configs/{group}/. It replaces normlab's of that name."
    yield from rules.cautions(config)


def _settle(asked: Mapping[str, Any], notes: list[str]) -> Config:
    chosen = {key: value for key, value in asked.items() if key in GROUPS}
    recipe = default_tree(chosen)["_recipe_"]
    pinned = {key.removeprefix("auto."): value for key, value in recipe.items() if key.startswith("auto.")}
    recipe = {key: value for key, value in recipe.items() if not key.startswith("auto.")}
    if asked.get("data.vocab_size") and "tokenizer.id" not in asked and "tokenizer" not in asked:
        # Ids with a range of their own need not be of the size's tokenizer.
        recipe = {key: value for key, value in recipe.items() if not key.startswith("tokenizer")}
    prescribed: dict[str, tuple[str, Any]] = {}

    def prescribe(source: str, settings: Mapping[str, Any]) -> None:
        for key, value in settings.items():
            prescribed.setdefault(key, (source, value))
        chosen.update(_groups(settings) | chosen)

    model, brought = default_tree(_groups(recipe) | chosen)["model"], {}
    if model["_target_"] == HF_MODEL:
        given = {key: one for key, one in recipe.items() if key.startswith(("model.", *hugging_face.SIZES))}
        defaults = {f"model.{key}": one for key, one in model.items()}
        brought = hugging_face.prescriptions(defaults | given | dict(asked)) | given
        chosen.update(_groups(brought) | chosen)

    # The model and the placement go first, since they may choose the other methods.
    for group in dict.fromkeys(("model", "placement", *METHOD_GROUPS)):
        if group in OF_OUR_MODEL and model["_target_"] != OUR_MODEL:
            continue
        node = default_tree(_groups(recipe) | chosen)[group]
        about = node["about"]
        chosen |= {ignored: rules.UNUSED_OPTION[ignored] for ignored in about.ignores}
        refused = {rules.key_that_meets(condition, recipe) for condition in about.refuses}
        recipe = {key: value for key, value in recipe.items() if key not in refused}
        prescribe(f"{group}={node['name']}", about.prescribes)
        if group == ("placement" if model["_target_"] == OUR_MODEL else "model"):
            for source, settings in derived.companions(recipe | about.prescribes | dict(asked)):
                prescribe(source, settings)

    tree = default_tree(_groups(recipe) | chosen)
    # The recipe's parameters are for its own choice of method, and only those that the method has.
    known, replaced = (
        _keys(tree),
        [group for group in _groups(recipe) if chosen.get(group, recipe[group]) != recipe[group]],
    )
    values = {
        key: value
        for key, value in recipe.items()
        if key.partition(".")[0] not in replaced and (key in known or not _options_with(key))
    }
    values |= brought | {key: value for key, (_, value) in prescribed.items()} | dict(asked)
    config = _validate(_apply(tree, {k: value for k, value in values.items() if k not in GROUPS}, pinned))
    if asked.get("lr", "auto") == "auto" and (scale := config.optimizer.about.optimizer.rate_scale) != 1:
        config = config.model_copy(update={"lr": float(f"{scale * config.lr:.6g}")})
    for key, (source, value) in prescribed.items():
        if key in asked and asked[key] != value and config.flat().get(key, value) != value:
            notes.append(
                f"{spell(key, asked[key])} overrides {spell(key, value)}, which {source} prescribes."
            )
    return config


def _groups(settings: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(value) for key, value in settings.items() if key in GROUPS}


def _apply(tree: Mapping[str, Any], values: Mapping[str, Any], pinned: Mapping[str, Any]) -> dict[str, Any]:
    """Set the values and resolve interpolations. The user's own text stays out of the interpolation."""
    tree = {key: dict(node) if isinstance(node, dict) else node for key, node in tree.items()}
    del tree["_recipe_"]
    is_hf = tree["model"]["_target_"] == HF_MODEL
    reads = ["heads"] * is_hf + re.findall(r"\$\{(\w+)\}", repr(tree["model"]))
    if is_hf:
        # The keys of its config.json, which the model checks when it is built.
        named = [key.removeprefix("model.") for key in sorted(values) if key.startswith("model.")]
        tree["model"] |= {name: None for name in named if name not in tree["model"]}
    known = _keys(tree)
    texts = {key: value for key, value in values.items() if meaning_of(key).text and key in known}
    for key, value in values.items():
        if key not in known:
            _check_known_elsewhere(key, known)
        elif key not in texts:
            _set(tree, key, value, check_kind=key.partition(".")[0] in METHOD_GROUPS)
    about = {group: tree[group].pop("about") for group in METHOD_GROUPS}
    _derive(tree, pinned)
    tree = _resolved(tree)
    for key, value in texts.items():
        _set(tree, key, None if value is None else str(value), check_kind=False)
    for group in METHOD_GROUPS:
        params = tree[group]
        name = params.pop("name")
        if "_target_" not in params:
            raise ConfigError(
                f"{search_path.options(group)[name]} needs a line like `_target_: my_file.MyClass`."
            )
        target, own = params.pop("_target_"), params.pop("_own_")
        tree[group] = {
            "group": group,
            "name": name,
            "target": target,
            "params": params,
            "about": about[group],
            "own": own,
            "code": search_path.given_code(target),
        }
    tree["model"]["reads"] = reads
    return tree


def _derive(tree: dict[str, Any], pinned: Mapping[str, Any]) -> None:
    """Replace each `auto` by what the recipe pins it to, or else by its rule."""
    for key in pinned.keys() - derived.RULES.keys():
        raise ConfigError(
            f"The recipe gives auto.{key}, but only these can be auto: {', '.join(derived.RULES)}."
        )
    settings = dict(flattened(tree))
    if any(isinstance(settings.get(key), str) for key in ("width", "seq_len")):
        settings = dict(flattened(_resolved(deepcopy(tree))))
    # Sizes that validation will refuse must not break a rule first.
    for key in ("width", "seq_len", "parametrization.base_width"):
        if key in settings and not (isinstance(settings[key], int | float) and 1 <= settings[key] <= 1 << 20):
            settings[key] = 1
    for key, rule in derived.RULES.items():
        if settings.get(key) == "auto":
            settings[key] = pinned[key] if key in pinned else rule(settings)
            _set(tree, key, settings[key], check_kind=False)


def _resolved(tree: dict[str, Any]) -> dict[str, Any]:
    """OmegaConf takes milliseconds over a tree, so it gets only those with more than references to a number."""
    for node in (tree, *(node for node in tree.values() if isinstance(node, dict))):
        for name, value in node.items():
            reference = isinstance(value, str) and re.fullmatch(r"\$\{(\w+)\}", value)
            if reference and isinstance(tree.get(reference[1]), int | float):
                node[name] = tree[reference[1]]
    if not re.search(r"\$\{|\?\?\?", repr(tree)):
        return tree
    try:
        resolved = OmegaConf.to_container(OmegaConf.create(tree), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    assert isinstance(resolved, dict)
    return {str(key): node for key, node in resolved.items()}


def _set(tree: dict[str, Any], key: str, value: Any, check_kind: bool) -> None:
    section, _, name = key.partition(".")
    if check_kind:
        node = tree[section]
        default, limit = node[name], node["about"].limits.get(name)
        if default is None and value is not None and limit and not (limit.choices or node["_own_"]):
            default = 0 if limit.whole else 0.0
        value = _like(default, key, value)
    if name:
        tree[section][name] = value
    else:
        tree[key] = value


def _like(default: Any, key: str, value: Any) -> Any:
    """A method's parameter has no schema, so its default gives the type."""
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise ConfigError(f"{spell(key, value)}: should be true or false.")
    elif isinstance(default, int | float):
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ConfigError(f"{spell(key, value)}: should be a number.")
        # One spelling for one value, or 1 and 1.0 would be two runs.
        return int(value) if isinstance(default, int) and float(value).is_integer() else float(value)
    return value


def _keys(tree: Mapping[str, Any]) -> list[str]:
    keys = [key for key, node in tree.items() if key in GROUPS or not isinstance(node, dict)]
    for key, node in tree.items():
        if isinstance(node, dict) and key != "_recipe_":
            keys += [f"{key}.{name}" for name in node if name not in ("name", "about", "_target_", "_own_")]
    return keys


@search_path.remembered
def _options_with(key: str) -> list[str]:
    group, _, name = key.partition(".")
    if group not in GROUPS or group in PRESETS or name in ("about", "_target_", "defaults"):
        return []
    return [
        option for option, path in search_path.options(group).items() if name in search_path.read_yaml(path)
    ]


def _check_known_elsewhere(key: str, known: list[str]) -> None:
    if not _options_with(key):
        prefix = key.partition(".")[0] + "."
        siblings = [name for name in known if name.startswith(prefix)]
        choices = siblings or [name for name in known if "." not in name]
        raise ConfigError(
            f"There is no setting {key}.{search_path.suggestion(key, known)}\nSettings: {', '.join(choices)}."
        )


def _owner(key: str, config: Config) -> str:
    group = key.partition(".")[0]
    if not config.has(group):
        way = (
            "Set the keys of its config.json as model.KEY=VALUE"
            if config.model.target == HF_MODEL
            else "The function takes the keys of its YAML, as model.KEY=VALUE"
        )
        return f"it belongs to normlab's own model, and model={config.model.name} builds its layers itself. {way}"
    return f"it belongs to {group}={' or '.join(_options_with(key))}, not to {group}={config.flat()[group]}"


def _validate(tree: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        complaints: dict[str, list[str]] = {}
        for problem in error.errors():
            # A union reports once per member, with the member's type as the last part of the place.
            place = [
                str(part) for part in problem["loc"] if not str(part).startswith(("constrained-", "literal["))
            ]
            message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if isinstance(problem["input"], dict) and problem["type"] == "value_error":
                complaints.setdefault("", []).append(message)
            else:
                shown = "" if isinstance(problem["input"], dict) else f"={problem['input']}"
                complaints.setdefault(f"{'.'.join(place)}{shown}: ", []).append(message)
        lines = [f"{place}{', or '.join(messages).rstrip('.')}." for place, messages in complaints.items()]
        raise ConfigError("\n".join(lines)) from None
