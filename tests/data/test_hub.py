"""The real clients of the Hugging Face Hub, against a server on a loopback port."""

import json

import datasets
import pytest
from huggingface_hub import constants, hf_api

from fake_servers import Hub
from normlab.data import load_corpus
from normlab.errors import DataError
from support import configure
from texts import all_documents, corpus_of, sentences, write

TEXTS = {"main": sentences(200), "v1": sentences(200, seed=1)}
WHOLE = "data.max_tokens=null"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    revisions = {
        name: {
            "README.md": b"Some text.",
            "train.jsonl": "\n".join(json.dumps({"text": text}) for text in texts).encode(),
        }
        for name, texts in TEXTS.items()
    }
    with Hub(revisions) as server:
        # Both libraries read the environment only as they are imported.
        for module, name, value in [
            (constants, "ENDPOINT", server.url),
            (
                constants,
                "HUGGINGFACE_CO_URL_TEMPLATE",
                server.url + "/{repo_id}/resolve/{revision}/{filename}",
            ),
            (constants, "HF_HUB_CACHE", str(tmp_path / "hub")),
            (constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True),
            (hf_api.api, "endpoint", server.url),
            (datasets.config, "HF_ENDPOINT", server.url),
            (datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets"),
            (datasets.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads"),
            (datasets.config, "USE_PARQUET_EXPORT", False),
        ]:
            monkeypatch.setattr(module, name, value)
        monkeypatch.setenv("NORMLAB_CACHE", str(tmp_path / "tokens"))
        for name, value in server.fence.items():
            monkeypatch.setenv(name, value)
        set_offline(monkeypatch, False)
        yield server


def set_offline(monkeypatch, offline):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", str(int(offline)))
    for module in (constants, datasets.config):
        monkeypatch.setattr(module, "HF_HUB_OFFLINE", offline)


def read(*options):
    return all_documents(load_corpus(configure("data=hub", "data.id=lab/text", *options)))


@pytest.mark.parametrize("budget", ["data.max_tokens=1e6", WHOLE])
def test_each_revision_gives_its_own_text(hub, budget):
    assert read(budget) == sorted(TEXTS["main"])
    assert read(budget, "data.revision=v1") == sorted(TEXTS["v1"])


def test_offline_only_a_copy_of_the_revision_asked_for_is_used(hub, monkeypatch):
    datasets.load_dataset("lab/text", revision="v1")
    set_offline(monkeypatch, True)
    for revision in ("main", hub.commit("main")):
        with pytest.raises(DataError, match=f"data.revision={revision}.*{hub.commit('v1')}"):
            read(f"data.revision={revision}")
    for revision in ("v1", hub.commit("v1")):
        assert read(f"data.revision={revision}") == sorted(TEXTS["v1"])


def test_a_failing_hub_does_not_pass_off_another_revision(hub):
    datasets.load_dataset("lab/text")
    hub.hiccups = [400] * 50
    with pytest.raises(DataError, match=f"data.revision=v1.*{hub.commit('main')}"):
        read("data.revision=v1")


@pytest.mark.parametrize("hiccups", [[429], [500], [503, 503]])
def test_a_busy_hub_is_left_to_the_clients_retries(hub, hiccups):
    hub.hiccups = hiccups
    assert read() == sorted(TEXTS["main"])


def test_a_busy_hub_does_not_stop_a_tokenizers_download(hub, tmp_path):
    text = write(tmp_path / "text.txt", TEXTS["main"])
    trained = corpus_of(text, "tokenizer=bpe")
    hub.revisions["main"]["tokenizer.json"] = (trained.folder / "tokenizer.json").read_bytes()
    hub.hiccups = [503]
    assert corpus_of(text, "tokenizer=pretrained", "tokenizer.id=lab/text").data_hash == trained.data_hash


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("data.revision=v2", "lab/text has no such revision.*data.revision"),
        ("data.split=train[:10%]", r"train\[:10%\] .*cannot be streamed.*data.max_tokens=null"),
        ("data.validation_split=train[-9:]", r"train\[-9:\] .*cannot be streamed"),
    ],
)
def test_a_setting_that_the_hub_cannot_serve_is_named(hub, option, cause):
    with pytest.raises(DataError, match=cause):
        read(option)


def test_a_slice_is_read_from_the_whole_download(hub):
    assert read("data.split=train[:50%]", WHOLE) == sorted(TEXTS["main"][:100])
