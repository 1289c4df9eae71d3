"""Bad input and bad settings get a message with the file, the line and the cause."""

import gzip
import json

import pandas as pd
import pytest

from normlab.config import rules
from normlab.config.compose import compose
from normlab.errors import ConfigError, DataError
from normlab.reading.text import MAX_RECORD
from support import configure
from texts import all_documents, corpus_of, sentences, write

TEXT = "\n".join(sentences(50)).encode()
ROWS = b"id,text\n" + b"".join(b"1,%s\n" % line for line in TEXT.splitlines())
LABELLED = b"review,label\n" + b"".join(b"%s,good\n" % line for line in TEXT.splitlines())
RECORD = b'{"text": "some words of text"}'

BAD_FILES = [
    ("a.txt", b"", "is empty"),
    ("a.txt", b"\xef\xbb\xbf \r\n\r\n", "is empty"),
    ("a.parquet", b"", "is empty"),
    ("a.csv", b"id,text\n", "is empty"),
    ("a.json", b"[]", "is empty"),
    ("a.json", b"\n", "is empty"),
    ("a.txt", b"Hello.\n", "too short"),
    ("a.txt", b"again\n" * 500, "too short: it holds only one distinct document"),
    ("a.xlsx", b"PK\x03\x04\x14\0\0\0", "line 1: not valid UTF-8 text. The file is binary"),
    ("a.txt", TEXT.decode().encode("utf-16-le"), "data.encoding=.*utf-16-le"),
    ("a.txt", TEXT + "\n天地玄黄\n".encode("gb18030"), "line 51: not valid UTF-8.*data.encoding"),
    ("a.csv", ROWS + "1,天地玄黃\n".encode("big5"), "line 52: not valid UTF-8.*data.encoding"),
    ("a.txt", TEXT * 200 + "\ndéjà vu".encode("cp1252"), "line 9802: not valid UTF-8.*data.encoding"),
    ("a.txt", TEXT + "天".encode()[:2], "line 50.*truncated"),
    ("a.txt.gz", gzip.compress(TEXT)[:-30], "truncated or damaged"),
    (
        "a.parquet",
        pd.DataFrame({"text": sentences()}).to_parquet()[:-30],
        "truncated, damaged or not Parquet",
    ),
    ("a.csv", ROWS + b'1,"cut in\nthe mid', "line 52: a quote is never closed"),
    ("a.tsv", ROWS.replace(b",", b"\t") + b'1\t"cut in the mid', "line 52: a quote is never closed"),
    ("a.csv", ROWS + b"1", "line 52: this row has 1 of the header's 2 cells"),
    ("a.csv", ROWS + b"1,well, no quotes\n", "line 52: this row has 3 cells"),
    ("a.csv", ROWS + b'1,"say "no" now"\n', "line 52: text follows a closing quote"),
    ("a.csv", ROWS.removeprefix(b"id,text\n"), "line 1: .* not like a header.*data.column=2"),
    ("a.csv", b"Export\nreview\n" + TEXT, "line 1: .* a title or the header"),
    (
        "a.csv",
        LABELLED.replace(b"review,label", b"Great,good"),
        "line 1: .* not like a header.*data.column=1",
    ),
    ("a.csv", ROWS.replace(b"id,text", b"7,Great"), "line 1: .* not like a header.*data.column=2"),
    ("a.csv", b"Reviews, May\n\n" + LABELLED, "line 1: .* a title or the header"),
    ("a.csv", (b"Reviews,\n" + LABELLED).replace(b"\n", b",,\n"), "line 1: .* a title or the header"),
    ("a.json", pd.DataFrame({"review": sentences(), "n": 1}).to_json().encode(), "Columns: 'review', 'n'\\."),
    ("a.csv", b"q,a\n" + b"what is all this,it is a test\n" * 9, "Columns: 'q', 'a'.*data.column"),
    ("a.csv", b"id,label\n1,good\n2,bad\n", "Columns: 'id', 'label'.*data.column"),
    ("a.csv", b"text,Text\n1,good\n2,bad\n", "cannot tell which column"),
    ("a.jsonl", RECORD + b"\n\n" + RECORD[:20], "line 3: not valid JSON.*truncated"),
    ("a.json", b"[\n" + RECORD + b",\n" + RECORD[:20], "not valid JSON.*truncated"),
    ("a.json", b'{"data": [\n' + RECORD + b"\n]", "not valid JSON.*truncated"),
    ("a.json", b"[\n" + (RECORD + b",\n") * 200 + b"{text: 1}]", "not valid JSON.*'text' at 6403"),
    ("a.jsonl", RECORD + b'\n{"text": ["a"]}', "line 2: found a value of type list where the text should be"),
    ("a.jsonl", RECORD + b"\n" + b'{"x":' * 500_000, "line 2: .*nested too deeply"),
    ("a.json", b"[" * 500_000, "more than 200 levels"),
    ("a.json", b'{"x":' * 500_000, "more than 200 levels"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_named_with_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=cause) as refusal:
        corpus_of(tmp_path / name)
    assert str(tmp_path / name) in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        ("a.jsonl", RECORD + b'\n{"text": "', b"x"),
        ("a.json", b'[\n{"text": "', b"x"),
        ("a.csv", b'id,text\n1,"', b"x" * 999 + b"\n"),
    ],
    ids=["jsonl", "json", "csv"],
)
def test_a_record_past_the_limit_is_refused(name, start, filler, tmp_path):
    (tmp_path / name).write_bytes(start + filler * (MAX_RECORD // len(filler) + 1000))
    with pytest.raises(DataError, match="one record has more than 32,000,000 characters"):
        corpus_of(tmp_path / name)


def test_a_book_in_one_record_and_deep_metadata_are_within_the_limits(tmp_path):
    nested = json.loads("[" * 190 + "]" * 190)
    records = [{"text": "word " * 400_000, "meta": nested}, *({"text": text} for text in sentences())]
    (tmp_path / "a.json").write_text(json.dumps(records))
    pd.DataFrame(records)[["text"]].to_csv(tmp_path / "a.csv")
    corpus = corpus_of(tmp_path / "a.json")
    assert max(map(len, all_documents(corpus))) == 1_999_999
    assert corpus.data_hash == corpus_of(tmp_path / "a.csv").data_hash


@pytest.mark.parametrize(
    ("name", "option", "cause"),
    [
        ("big5.txt", "data.encoding=big5", "line 1: not valid BIG5.*cp950"),
        ("a.txt", "data.column=text", "data.column has no effect"),
        ("a.parquet", "data.encoding=big5", "data.encoding has no effect"),
        ("a.parquet", "data.document=line", "data.document has no effect"),
        ("a.parquet", "data.column=body", "no column is named 'body'. Columns: 'id', 'text'"),
        ("b.txt", "seed=0", "b.txt does not exist"),
        ("*.csv", "seed=0", "matches no file"),
        ("folder", "seed=0", "holds no file ending in"),
    ],
)
def test_a_setting_that_does_not_fit_the_file_is_refused(name, option, cause, tmp_path):
    write(tmp_path / "a.txt", [f"天地 {text}" for text in sentences()])
    pd.DataFrame({"id": 1, "text": sentences()}).to_parquet(tmp_path / "a.parquet")
    # Windows has 裏, and plain Big5 does not.
    (tmp_path / "big5.txt").write_text("山裏有一個人，他在天上看日出。\n" * 9, encoding="cp950")
    (tmp_path / "folder").mkdir()
    with pytest.raises(DataError, match=cause):
        corpus_of(tmp_path / name, option)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["data=hub"], "needs data.id"),
        (["data=local"], "needs data.path"),
        (["data.column=text"], "no effect.*add data.path"),
        (["data.path=a", "data.split=test"], "no effect.*data=hub"),
        (["data=wikitext2", "data.path=a"], "no effect.*not from files"),
        (["data=wikitext2", "data.id=a/b"], "no effect.*use data=hub"),
        (["data.path=a", "data.encoding=rot13"], "should be a text encoding"),
        (["tokenizer.vocab_size=500"], "no effect.*tokenizer=bpe"),
        (["tokenizer=bpe", "tokenizer.id=a/b"], "no effect.*tokenizer=pretrained"),
        (["tokenizer=bpe", "tokenizer.vocab_size=100"], "260"),
    ],
)
def test_settings_without_meaning_are_refused(overrides, cause):
    with pytest.raises(ConfigError, match=cause):
        configure(*overrides)


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ([], "builtin"),
        (["data.path=数据/a,b (1).csv", "data.column=2", "tokenizer=bpe"], "local"),
        (["data=tinystories", "data.max_tokens=1e6", "tokenizer=pretrained"], "tinystories"),
        (["data=hub", "data.id=a/b", "data.packed=false", "tokenizer=char"], "hub"),
    ],
)
def test_a_recorded_configuration_composes_again(overrides, name):
    config = configure(*overrides)
    record, inert = config.flat(), rules.inert_keys(config)
    assert record["data"] == name
    assert compose({key: value for key, value in record.items() if key not in inert}).flat() == record
