"""A run's model as a folder that transformers loads."""

import importlib.util
import os
import zipfile
from pathlib import Path
from typing import Any

from torch import nn

from normlab.api.calls import calling
from normlab.api.models import load_model
from normlab.config import Config, Method, meaning_of
from normlab.config.schema import HF_MODEL, PRESETS
from normlab.errors import NormlabError, RunError
from normlab.report.own_files import OwnFiles
from normlab.runs import Run
from normlab.runs.handover import continued, for_model, handover_of
from normlab.runs.loaded import Loaded, digest
from normlab.runs.plugins import plugins_of
from normlab.runs.resume import consent, recorded_config

_MODULE = "modeling_normlab"
_TRAINING = ("optimizer", "schedule", "statistic")


def export(
    run: Run | str | os.PathLike[str],
    folder: str | os.PathLike[str],
    step: int | None = None,
    *,
    trust_remote_code: bool = False,
) -> Path:
    """Write a kept checkpoint, by default the latest, with its config and tokenizer. Returns the folder."""
    if importlib.util.find_spec("transformers") is None:
        raise NormlabError("Exporting needs transformers: pip install 'normlab[transformers]'")
    from normlab.integrations.exported_tokenizer import tokenizer_of

    run, folder = Run(run.path if isinstance(run, Run) else run), Path(folder).expanduser()
    with calling():
        config = for_model(continued(recorded_config(run, consent(run, trust_remote_code)), handover_of(run)))
    code = _own_code(run, config)
    model: Any = load_model(run, step, trust_remote_code=trust_remote_code)
    is_theirs = config.model.target == HF_MODEL
    design = model.config if is_theirs else _design(config, run.summary["vocab_size"])
    tokenizer = tokenizer_of(run, config, design)

    def write(scratch: Path) -> list[Path]:
        if tokenizer is not None:
            tokenizer.save_pretrained(scratch)
        if is_theirs:
            # Training switched the cache of keys and values off.
            design.use_cache = True
            if model.can_generate():
                model.generation_config.use_cache = True
            model.save_pretrained(scratch)
        else:
            design.eos_token_id = tokenizer and tokenizer.eos_token_id
            design.pad_token_id = tokenizer and tokenizer.pad_token_id
            _write_ours(model, design, code, scratch)
        return sorted(scratch.iterdir())

    OwnFiles(folder, ".normlab-export.json", "-o").write(write, remove_stale=True)
    return folder


def _own_methods(config: Config) -> list[Method]:
    return [method for method in config.methods if method.own and method.group not in _TRAINING]


def _design(config: Config, vocab_size: int) -> Any:
    """An export is made to be shared, so it names none of the user's paths."""
    from normlab.integrations.exported import NormlabConfig

    left_out = ("data", "tokenizer", *PRESETS, *(one for one in _TRAINING if getattr(config, one).own))
    settings = {
        key: value
        for key, value in config.flat().items()
        if meaning_of(key).decides == "record" and key.partition(".")[0] not in left_out
    }
    own = {
        one.group: {
            "_target_": one.target,
            **one.params,
            "about": one.about.model_dump(exclude_defaults=True),
        }
        for one in _own_methods(config)
    }
    classes = {"AutoConfig": "NormlabConfig"}
    heads = ["ForCausalLM" if config.causal else "ForMaskedLM"]
    heads += [] if config.is_foreign else ["", "ForSequenceClassification"]
    classes |= {f"AutoModel{head}": f"Normlab{head or 'Model'}" for head in heads}
    return NormlabConfig(
        settings,
        own,
        vocab_size,
        architectures=[f"Normlab{heads[0]}"],
        auto_map={auto: f"{_MODULE}.{name}" for auto, name in classes.items()},
        dtype="float32",
    )


def _own_code(run: Run, config: Config) -> dict[str, bytes]:
    """The Python files that the user's methods loaded, if they still are what trained the run."""
    from normlab.integrations.exported import FROZEN

    methods, loaded, today = _own_methods(config), Loaded.of(run.path), plugins_of(config)
    files = {f"{one.group}{FROZEN}": one.code.pickled for one in methods if one.code}
    files |= {
        name: text for one in methods if not one.code for name, text in today[one.group].sources.items()
    }
    changed = [
        one.target for one in methods if today[one.group].hash != run.summary["plugins"][one.group]["hash"]
    ]
    roots = {home.parent.absolute() for one in methods if (home := today[one.group].home)} | {Path.cwd()}
    for name, known in loaded.files.items() if loaded and methods else ():
        path = Path(os.path.abspath(name))  # noqa: PTH100  (links stay as they were imported)
        if digest(path) != known:
            changed.append(name)
        elif path.suffix == ".py" and (above := [root for root in roots if path.is_relative_to(root)]):
            files[path.relative_to(max(above)).as_posix()] = path.read_bytes()
    if changed:
        raise RunError(
            f"{changed[0]} has changed since it trained {run.path}, so the export would be another model. "
            "Restore it; the run's plugins/ folder has a copy."
        )
    return files


def _write_ours(model: nn.Module, design: Any, code: dict[str, bytes], folder: Path) -> None:
    from safetensors.torch import save_file

    from normlab.integrations import exported

    exported.persist_buffers(model)
    repeated = exported.repeated_weights(model)
    weights = {
        f"stack.{name}": one.contiguous() for name, one in model.state_dict().items() if name not in repeated
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    design.save_pretrained(folder)
    names = [target.partition(".")[2] for target in design.auto_map.values()]
    # Subclasses, since transformers copies the file that defines a class whenever it saves the model again.
    lines = ["from normlab.integrations import exported"]
    lines += [f"\n\nclass {name}(exported.{name}):\n    pass" for name in names]
    (folder / f"{_MODULE}.py").write_text("\n".join(lines) + "\n", encoding="utf-8")
    if design.own_methods:
        with zipfile.ZipFile(folder / exported.OWN_CODE, "w") as archive:
            for name, content in sorted(code.items()):
                archive.writestr(zipfile.ZipInfo(name), content)
