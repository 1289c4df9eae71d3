"""Hydra's composition of the config groups: from the chosen options to a tree of plain values."""

import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from normlab.config import GROUPS, METHOD_GROUPS, search_path
from normlab.config.data import DataConfig, TokenizerConfig
from normlab.config.judge import Thresholds
from normlab.config.overrides import flattened
from normlab.config.schema import PRESETS
from normlab.errors import ConfigError

_DEFAULT_OPTIONS = {
    group: name
    for entry in search_path.read_yaml(search_path.CONFIGS / "config.yaml")["defaults"]
    if isinstance(entry, dict)
    for group, name in entry.items()
}


def default_tree(chosen: Mapping[str, str]) -> dict[str, Any]:
    """Every setting's default under these options. The recipe's settings are kept apart, in `_recipe_`."""
    return _tree_of(tuple((_DEFAULT_OPTIONS | dict(chosen)).items()))


@search_path.remembered
def _tree_of(choices: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    names = dict(choices)
    files = {group: search_path.options(group) for group in GROUPS}
    paths = {group: files[group][search_path.choose(group, names[group], files[group])] for group in GROUPS}
    chosen = {group: (group, path, search_path.modified(path)) for group, path in paths.items()}
    # The size preset sets keys at the top, and every other option only its own group's. So Hydra composes each
    # option once, and not each of a grid's combinations.
    usual = {group: _shipped_file(group, _DEFAULT_OPTIONS[group]) for group in GROUPS} | {
        "size": chosen["size"]
    }
    tree = dict(_compose_groups(tuple(usual.values())))
    for group in (group for group in GROUPS if chosen[group] != usual[group]):
        alone = _compose_groups(tuple((usual | {group: chosen[group]}).values()))
        tree |= {key: alone[key] for key in (group, f"_{group}_") if key in alone}
    return tree


def _shipped_file(group: str, name: str) -> tuple[str, Path, int]:
    path = search_path.shipped(group)[name]
    return group, path, path.stat().st_mtime_ns


def _hydra_name(group: str, path: Path) -> str:
    """Hand Hydra only the chosen files from ./configs, so that a broken one blocks only the runs that use it."""
    if search_path.CONFIGS in path.parents:
        return path.stem
    # Under a name of its own, since a shipped file of the same name would win.
    package = "_global_" if group == "size" else group
    ConfigStore.instance().store("own_option", search_path.read_yaml(path), group=group, package=package)
    if str(Path.cwd()) not in sys.path and not search_path.given(path):
        # The method's Python file lies beside ./configs.
        sys.path.append(str(Path.cwd()))
    return "own_option"


@cache
def _compose_groups(files: tuple[tuple[str, Path, int], ...]) -> dict[str, Any]:
    """Hydra's composition of the groups. It is the slow part, and a sweep repeats few choices of them."""
    choices = [f"{group}={_hydra_name(group, path)}" for group, path, _ in files]
    # Not hydra.compose: its global state would clash with a caller that is itself a Hydra app.
    loader = ConfigLoaderImpl(create_config_search_path(str(search_path.CONFIGS)))
    try:
        # Without Hydra's settings for itself, which take longer to compose than all of ours.
        overrides = OverridesParser.create().parse_overrides(choices)
        repository = CachingConfigRepository(loader.repository)
        listed = create_defaults_list(
            repository, "config", overrides, prepend_hydra=False, skip_missing=False
        )
        composed = loader._compose_config_from_defaults_list(listed.defaults, repository)
    except HydraException as error:
        raise ConfigError(str(error).split("\nConfig search path")[0].strip()) from None
    tree: dict[str, Any] = {}
    for key in composed:
        node = composed._get_node(key)
        if node is not None:
            tree[str(key)] = OmegaConf.to_container(node) if OmegaConf.is_config(node) else node._value()
    tree["_recipe_"] = dict(flattened(tree.pop("with_recipe", {}))) | dict(flattened(tree.get("recipe", {})))
    for group, path, _ in files:
        tree[group] = path.stem if group in PRESETS else {**tree.get(group, {}), "name": path.stem}
        if group in METHOD_GROUPS:
            tree[group]["about"] = search_path.about(tree[group], path)
            namesake = search_path.shipped(group).get(path.stem)
            theirs = namesake and search_path.read_yaml(namesake)["_target_"]
            tree[group]["_own_"] = tree[group].get("_target_") != theirs
    # A key with a default in the schema can be set although no YAML names it.
    for key, section in (("judge", Thresholds), ("data", DataConfig), ("tokenizer", TokenizerConfig)):
        optional = {name: f.default for name, f in section.model_fields.items() if not f.is_required()}
        tree[key] = optional | tree[key]
    return tree
