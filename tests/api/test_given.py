"""Classes and functions from a notebook as methods."""

import threading
from pathlib import Path

import pytest
import torch

import normlab
from cells import NORM
from normlab.api.calls import calling
from normlab.model.norms.rmsnorm import RMSNorm
from normlab.model.placements.deep import DeepNorm
from normlab.runs.freezing import freeze, thaw
from normlab.sweeps.grid import expand
from support import QUICK, ROOT, configure


def configs(*overrides, **settings):
    with calling() as call:
        return expand(call.overrides(*overrides, settings, sweep=True)).configs


@pytest.mark.parametrize(
    ("edit", "is_new"),
    [
        (NORM, False),
        ("\n\n" + NORM, False),
        ("UNRELATED = 2", False),
        ("import torch.nn.utils.prune; MyNorm(4)(torch.ones(4))", False),
        ("POWER = 1", True),
        ("START = torch.full([1], 2.0)", True),
        ("START += 1", True),
        ("KINDS.add('d')", True),
        ("def size(x): return x.abs().amax(-1, keepdim=True)", True),
        ("MyNorm.forward = lambda self, x: x", True),
        (NORM.replace("1e-6", "1e-5"), True),
        (NORM.replace("+ self.eps", "- self.eps"), True),
    ],
)
def test_an_edit_of_anything_that_the_class_uses_gives_other_code(restart, edit, is_new):
    notebook = restart()(NORM)
    before = freeze(notebook.MyNorm).fingerprint
    assert (freeze(notebook(edit).MyNorm).fingerprint != before) is is_new


def test_a_copy_keeps_its_values_and_leaves_the_original_alone(restart):
    notebook, x = restart()(NORM), torch.tensor([3.0, -1.0])
    copy = thaw(freeze(notebook.MyNorm))
    notebook("POWER = 1")
    assert copy(2)(x)[0].item() == pytest.approx(3 / 5**0.5)
    assert notebook.MyNorm(2)(x)[0].item() == pytest.approx(3 / 2)


def test_a_class_from_a_cell_trains_and_an_edit_makes_a_new_run(restart):
    notebook = restart()(NORM)
    ours, shipped = normlab.sweep(QUICK, norm=[notebook.MyNorm, "rmsnorm"], threads=1)
    # With POWER = 2 it is RMSNorm.
    assert ours.series("loss")[1] == pytest.approx(shipped.series("loss")[1], abs=2e-3)
    [source] = ours.path.glob("plugins/*/MyNorm.py.txt")
    assert "POWER = 2" in source.read_text() and "def size(x)" in source.read_text()

    edited = normlab.train(QUICK, norm=notebook("POWER = 1").MyNorm)
    assert edited.path != ours.path and edited.summary["val_loss"] != ours.summary["val_loss"]
    assert len(normlab.compare(ours, edited).to_pandas()) == 2
    x = torch.tensor([4.0, *[0.0] * 15])
    for run, scale in ((ours, 4), (edited, 16)):
        norm = normlab.load_model(run).placement.norm
        assert (norm(x) / norm.gain)[0].item() == pytest.approx(scale, rel=1e-3)
    assert type(norm) is notebook.MyNorm
    # It replays the parent's first steps, with the parent's version of the class.
    branch = normlab.train(resume=ours, resume_step=7, threads=1)
    assert branch.series("loss")[1].tolist() == ours.series("loss")[1].tolist()

    notebook = restart()
    with pytest.raises(normlab.NormlabError, match="does not have in that version"):
        normlab.load_model(ours)
    assert str(normlab.explain(ours)).startswith(ours.name)
    notebook(NORM)
    assert normlab.load_model(ours).config.norm.name == "MyNorm"
    assert normlab.train([*QUICK, "norm=MyNorm"]).summary == ours.summary
    with pytest.raises(normlab.NormlabError, match="does not have in that version"):
        normlab.load_model(edited)
    assert normlab.load_model(edited, norm=notebook.MyNorm).config.norm.name == "MyNorm"


def test_a_file_that_a_cell_reads_counts_too(restart):
    notebook = restart()(NORM.replace("eps, len(KINDS)", "float(open('eps.txt').read()), 0"))
    paths = []
    for text in ("0.1", "0.2", "0.1"):
        Path("eps.txt").write_text(text)
        paths.append(normlab.train(QUICK, norm=notebook.MyNorm, steps=2).path)
    assert paths[0] == paths[2] != paths[1]


def test_a_crash_shows_the_line_of_the_cell(restart):
    notebook = restart()(NORM.replace("return self.gain", "return self.gian"))
    with pytest.raises(normlab.NormlabError, match=r"(?s)no attribute .gian.*return self\.gian \* x"):
        normlab.train(QUICK, norm=notebook.MyNorm)
    with pytest.raises(normlab.NormlabError, match=r"(?s)Some runs failed.*gian"):
        normlab.sweep(QUICK, norm=[notebook.MyNorm, "rmsnorm"], steps=2, out="swept")
    assert [run.summary["status"] for run in normlab.load_runs("swept")].count("finished") == 1


def test_every_kind_of_method_can_be_given():
    class Flat(normlab.Attention):
        def logits(self, q, k, carried):
            return 0 * q @ k.mT, None

    class Tanh(normlab.FeedForward):
        def activate(self, hidden):
            return super().activate(hidden).tanh()

    class Peak(normlab.Statistic):
        name, definition, when = "peak", "The largest entry.", "forward"

        def measure(self, layers):
            return [layer.output.max() for layer in layers]

    def halved(step, warmup, steps, share=0.5):
        return share

    methods = {"attention": Flat, "ffn": Tanh, "statistic": Peak, "optimizer": torch.optim.NAdam}
    run = normlab.train(
        QUICK, methods, schedule=halved, schedule__share=0.25, lr=0.01, optimizer__betas=(0.8, 0.9)
    )
    assert run.series("lr")[1][-1] == pytest.approx(0.0025)
    assert run.layers["peak"].notna().any() and run.layers["attn_max_logit"].max() == 0
    assert (run.config["optimizer"], run.config["optimizer.betas"]) == ("NAdam", [0.8, 0.9])


def test_the_advice_on_such_a_run_can_be_followed(restart):
    run = normlab.train(QUICK, norm=restart()(NORM).MyNorm, lr=1000, recipe="classic")
    found = normlab.explain(run, tries=True)
    again = eval(found.suggestions[0].command)
    assert again.config["norm"] == "MyNorm" and again.config["lr"] < 1000
    assert again.name in [one.name for one in found.tried]


def test_a_whole_model_can_be_given(restart):
    notebook = restart()((ROOT / "examples/own_model/my_model.py").read_text())
    run = normlab.train(QUICK, model=notebook.GPT, heads=2, model__std=0.02, objective="clm", steps=3)
    assert type(normlab.load_model(run)) is notebook.GPT and run.grid("grad_norm")[1].shape[1] == 2


def test_a_subclass_starts_from_the_yaml_of_its_base():
    class Deeper(DeepNorm):
        about = {"label": "Mine"}  # noqa: RUF012

    [ours], theirs = configs(placement=Deeper), configure("placement=deep")
    assert ours.flat() | {"placement": "deep"} == theirs.flat()
    assert (ours.placement.about.label, ours.placement.own) == ("Mine", True)


def test_names_stay_apart():
    def scaled(factor):
        def cosine(step, warmup, steps):
            return factor

        return cosine

    found = configs(schedule=["cosine", scaled(1), scaled(0.5)], norm=RMSNorm)
    assert [config.schedule.name for config in found] == ["cosine", "cosine_2", "cosine_3"]
    assert len({config.schedule.target for config in found}) == 3
    assert found[0].flat() == configure("schedule=cosine", "norm=rmsnorm").flat()
    with pytest.raises(normlab.NormlabError, match="cosine_2 is unknown"):
        configs(schedule="cosine_2")


def test_what_cannot_be_a_method_is_refused(restart):
    notebook = restart()(NORM)
    with pytest.raises(normlab.NormlabError, match="not a MyNorm object"):
        normlab.train(norm=notebook.MyNorm(4))
    with pytest.raises(normlab.NormlabError, match=r"norm\.eps: Missing"):
        normlab.train(norm=notebook(NORM.replace("eps=1e-6", "eps")).MyNorm)
    notebook.POWER = threading.Lock()
    with pytest.raises(normlab.NormlabError, match=r"norm=MyNorm cannot be copied.*lock"):
        normlab.train(norm=notebook.MyNorm)
