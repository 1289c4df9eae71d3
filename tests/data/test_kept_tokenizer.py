"""A run needs neither the cache nor the file that its tokenizer came from."""

import shutil

import numpy as np
from tokenizers import Tokenizer

from normlab.data import tokenizer
from normlab.runs import Run
from normlab.runs.resume import compose_resumed
from normlab.trainer.launch import launch
from support import QUICK, configure
from texts import corpus_of, sentences, write


def test_a_run_holds_its_tokenizer_and_resumes_without_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NORMLAB_CACHE", str(tmp_path / "cache"))
    text, shared = (
        write(tmp_path / "text.txt", sentences()),
        [*QUICK, "steps=4", "checkpoint.every=2", "kernels=false"],
    )
    shared += [f"out={tmp_path / 'runs'}"]

    def trained(*settings):
        return Run(launch(configure(*shared, *settings)).path)

    def goes_on(run):
        shutil.rmtree(tmp_path / "cache")
        again = Run(launch(compose_resumed({"resume": str(run.path), "resume_step": 2})).path)
        assert (again.path / "tokenizer.json").exists()
        return again.path != run.path and again.summary["val_loss"] == run.summary["val_loss"]

    run, train = trained(f"data.path={text}", "tokenizer=bpe"), corpus_of(text, "tokenizer=bpe").train
    assert (
        Tokenizer.from_file(str(run.path / "tokenizer.json")).decode(train.tokens[: train.ends[0] - 1])
        in sentences()
    )
    assert goes_on(run)
    # As another release of the library might, it now fits other merges.
    fit = tokenizer._train_bpe
    monkeypatch.setattr(tokenizer, "_train_bpe", lambda text, size: fit(text, 270))
    shutil.rmtree(next((tmp_path / "runs").glob("*-from2-*")))
    assert goes_on(run)

    borrowed, ids = shutil.copy(run.path / "tokenizer.json", tmp_path), tmp_path / "ids.npy"
    np.save(ids, train.tokens[train.tokens != train.vocabulary.end])
    on_ids = trained(f"data.path={ids}", "objective=clm", "tokenizer=pretrained", f"tokenizer.id={borrowed}")
    assert on_ids.summary["vocab_size"] == train.vocabulary.text_tokens
    (tmp_path / "tokenizer.json").unlink()
    assert goes_on(on_ids)
