"""Imports point one way, so that old runs can be read and judged without torch."""

import ast
from graphlib import TopologicalSorter

import pytest

from support import ROOT

PACKAGE = ROOT / "src" / "normlab"
LAYERS = (
    "progress",
    "display",
    *(
        "errors",
        "reading",
        "config",
        "runs",
        "data",
        "model",
        "kernels",
        "optim",
        "judge",
        "comparisons",
        "probe",
        "loggers",
        "trainer",
    ),
    *(
        "external",
        "integrations",
        "conformance",
        "inspection",
        "report",
        "sweeps",
        "ablations",
        "experiments",
    ),
    *("api", "cli"),
)
ONLY_IN = {
    "hydra": {"config", "sweeps"},
    "omegaconf": {"config", "sweeps"},
    "torch": {
        "model",
        "kernels",
        "optim",
        "probe",
        "trainer",
        "external",
        "integrations",
        "conformance",
        "inspection",
        "sweeps",
        "experiments",
        "api",
    },
    "torch.distributed": {"probe", "trainer", "external", "sweeps"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_has_its_layer():
    assert {path.stem for path in PACKAGE.iterdir() if not path.name.startswith(("_", "py."))} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    banned = [f"normlab.{higher}" for higher in LAYERS[LAYERS.index(layer) + 1 :]]
    banned += [library for library, homes in ONLY_IN.items() if layer not in homes]
    offences = [
        (path.name, name)
        for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
        for name in imported(path)
        if any(f"{name}.".startswith(f"{prefix}.") for prefix in banned)
    ]
    assert offences == []


def test_the_model_has_no_circle_of_imports():
    """Imports inside a function or under TYPE_CHECKING count too."""
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.glob("model/**/*.py")
    }
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imported(path)}
        for module, path in modules.items()
    }
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("normlab.model.site") < order.index("normlab.model.encoder")


@pytest.mark.parametrize("layer", ["trainer", "optim"])
def test_training_knows_a_model_only_by_its_layout(layer):
    ours = ("normlab.model.encoder", "normlab.model.block", "normlab.model.declared")
    names = [(path.name, name) for path in PACKAGE.glob(f"{layer}/*.py") for name in imported(path)]
    assert names and [(file, name) for file, name in names if name.startswith(ours)] == []
