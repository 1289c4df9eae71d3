import csv
import math

import numpy as np
import pytest
import torch

from normlab.cli.main import main
from normlab.data import Batches, load_corpus
from normlab.model.encoder import Encoder
from normlab.probe.batch import DeviceBatch
from normlab.report import scan as report
from normlab.runs import Run
from normlab.runs.columns import SCAN, SCAN_PROFILE
from normlab.sweeps import scan as sweep
from normlab.sweeps.grid import expand
from normlab.trainer.launch import launch
from probing import loss_of
from support import configure

SMALL = ["width=16", "seq_len=16", "batch_size=8", "eval.tokens=256"]


def scanned(*overrides):
    return sweep.scan(expand(overrides).configs)


def test_the_scan_foresees_the_first_step_of_a_real_run(tmp_path):
    settings = [*SMALL, "placement=post", "depth=3", "dropout=0.1"]
    row = scanned(*settings).iloc[0]
    run = Run(launch(configure(*settings, "steps=1", "logger=none", f"out={tmp_path}")).path)
    assert row[SCAN_PROFILE] == pytest.approx(run.layers.grad_norm.tolist(), rel=1e-5)
    first, *_, last = run.layers.itertuples()
    assert row.last_query_grad_norm == pytest.approx(last.query_grad_norm, rel=1e-5)
    assert row.last_ffn_out_grad_norm == pytest.approx(last.ffn_out_grad_norm, rel=1e-5)
    assert row.first_to_last_grad == pytest.approx(first.ffn_out_grad_norm / last.ffn_out_grad_norm, rel=1e-5)


@pytest.mark.parametrize("placement", ["pre", "post", "deep", "ngpt", "layerscale", "rezero"])
def test_streams_and_updates_equal_real_optimisers_in_float64(placement):
    config = configure(
        *SMALL, "parametrization=standard", f"placement={placement}", "depth=3", "block_lr_scale=0.5"
    )
    row, corpus = sweep.scan([config]).iloc[0], load_corpus(config)
    batches = Batches(corpus, config)
    first, held_out = (
        DeviceBatch.of(b, torch.device("cpu")) for b in (batches.train(1), batches.validation()[0])
    )

    def fresh():
        model = Encoder(config, corpus.vocab_size).double()
        model.project()
        return model

    def hidden(model):
        streams = []
        model(held_out.tokens[:2], watch=streams.append)
        return model.placement.exit(streams[-1])

    for name, kind in (("sgd", torch.optim.SGD), ("adam", torch.optim.Adam)):
        for column in (f"{name}_update", f"{name}_matrix_update"):
            model, rate = fresh(), 1e-7
            before = hidden(model)
            loss_of(model, first).backward()
            moved = [
                (n, p)
                for n, p in model.named_parameters()
                if "matrix" not in column or (p.ndim == 2 and "blocks" in n)
            ]
            kind([{"params": [p], "lr": rate * (0.5 if "blocks" in n else 1)} for n, p in moved]).step()
            model.project()
            expected = (hidden(model) - before).square().mean().sqrt().item() * config.lr / rate
            assert row[column] == pytest.approx(expected, rel=2e-3, abs=1e-15), column

    model, streams = fresh(), []
    model(first.tokens, watch=streams.append)
    entering, leaving = model.embed(first.tokens).stream, streams[-1]
    residual = (leaving - leaving.mean(1, keepdim=True)).norm(dim=(1, 2)) / leaving.norm(dim=(1, 2))
    assert row.token_similarity == pytest.approx((1 - residual**2).mean().item(), rel=1e-5)
    assert row.stream_growth == pytest.approx((leaving.norm() / entering.norm()).item(), rel=1e-5)


def test_the_output_change_is_what_real_noise_on_the_matrices_does_on_average():
    configs = [configure(*SMALL, "placement=post", "depth=2", f"seed={seed}") for seed in range(12)]
    corpus, changes = load_corpus(configs[0]), []
    torch.manual_seed(0)
    for config in configs:
        tokens = DeviceBatch.of(Batches(corpus, config).validation()[0], torch.device("cpu")).tokens[:2]
        model, before, after = Encoder(config, corpus.vocab_size).double(), [], []
        with torch.no_grad():
            model(tokens, watch=before.append)
            for matrix in (p for p in model.blocks.parameters() if p.ndim == 2):
                matrix += 1e-3 * torch.randn_like(matrix)
            model(tokens, watch=after.append)
        changes.append((after[-1] - before[-1]).square().mean().item())
    # The two draw different noise.
    assert sweep.scan(configs).output_change.mean() == pytest.approx(np.mean(changes), rel=0.25)


@pytest.fixture(scope="module")
def trends():
    return scanned(
        *SMALL,
        "recipe=classic",
        "rope_base=100",
        "embedding_std=1",
        "mask_rate=0.15",
        "placement=pre,post,deep",
        "depth=6,48",
        "seed=0,1,2",
    )


def test_the_papers_trends_with_depth(trends):
    medians = trends.groupby(["placement", "depth"])[list(SCAN)].median()
    pre, post, deep = (medians.loc[name, 48] / medians.loc[name, 6] for name in ("pre", "post", "deep"))
    assert pre.stream_growth > 2
    assert pre.last_ffn_out_grad_norm < 0.6 < post.last_ffn_out_grad_norm
    assert post.last_query_grad_norm < 1e-2
    assert post.sgd_matrix_update > 3
    assert 0.5 < deep.sgd_matrix_update < 2


def test_the_table_and_the_figure_show_the_median_of_the_seeds(trends):
    seeds = trends.query("placement == 'post' and depth == 48").stream_growth
    table, lines = report.table(trends), report.figure(trends).figure.axes[0].lines
    assert table.rows[3][:3] == ["post", "48", f"{np.median(seeds):.3g}"]
    assert lines[1].get_xydata()[1].tolist() == [48, np.median(seeds)]


def test_the_command_writes_a_table_a_figure_and_the_numbers(tmp_path, capsys):
    grid = ["placement=post,rezero", "norm=layernorm,rmsnorm", "depth=1,3", *SMALL]
    assert main(["scan", *grid, "-o", str(tmp_path / "new" / "start.png")]) == 0
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == [
        ".normlab-figures.json",
        "start.csv",
        "start.pdf",
        "start.png",
    ]
    rows = list(csv.DictReader((tmp_path / "new" / "start.csv").read_text().splitlines()))
    # ReZero has no norm, so its two cells are one.
    assert [row["placement"] for row in rows] == ["post"] * 4 + ["rezero"] * 2
    assert [len(row[SCAN_PROFILE].split()) for row in rows] == [1, 3] * 3
    assert f"{float(rows[0]['adam_update']):.3g}" in capsys.readouterr().out


def test_a_model_that_overflows_is_a_result():
    frame = scanned(*SMALL, "norm=none", "init=normal", "init_std=10", "depth=30")
    assert math.isnan(frame.adam_update[0])
    assert report.table(frame).rows[0][2] == "-"
    assert "not finite" in report.figure(frame).figure.axes[0].texts[0].get_text()


@pytest.mark.slow
def test_worker_processes_and_short_memory_change_no_number(monkeypatch):
    configs = expand([*SMALL, "depth=2,3", "dropout=0.1", "device=cpu", "jobs=2", "threads=1"]).configs
    here = sweep.scan(configs)
    monkeypatch.setattr(sweep, "_WORTH_WORKERS", 0)
    monkeypatch.setattr(sweep, "usable_memory", lambda: 1.9 * sweep.memory_needed(configs[0]))
    assert sweep.scan(configs).equals(here)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("warmup=10", "warmup has no effect on a scan"),
        ("probe.every=2", "has no effect"),
        ("out=here", "-o says where"),
        ("placement=psot", "post"),
        ("size=base depth=6,100000 device=cpu", "GB to scan"),
        (f"-o {__file__}/scan", "cannot write"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(arguments, message, capsys):
    assert main(["scan", *arguments.split(maxsplit=1 if "-o" in arguments else -1)]) == 2
    assert message in capsys.readouterr().err
