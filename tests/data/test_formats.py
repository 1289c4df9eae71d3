"""However documents are saved, the same ones are read back."""

import csv
import gzip
import io
import json
import random
import unicodedata

import pandas as pd
import pytest

from normlab.reading import text as text_files
from texts import all_documents, corpus_of, documents_of, sentences, write

TRICKY = [
    "NA",
    "007",
    "null",
    "1.10",
    "None",
    "2024-01-02",
    "true",
    '"quoted" start',
    'open " quote',
    "a,b;c|d",
]
PARTS = [*TRICKY, "西遊記", "café", "🙂", "<unk>", "[MASK]", "\\n", "{", "]", "#", "word", "x\ty", "x\u2028y"]
PARTS += ['": NaN', ": NaN"]


def random_documents(draw):
    def line():
        return " ".join(draw.choices(PARTS, k=draw.randint(1, 8)))

    documents = TRICKY + ["\n".join(line() for _ in range(draw.randint(1, 3))) for _ in range(40)]
    draw.shuffle(documents)
    return documents


def as_table(documents, draw, delimiter):
    name, place, width = draw.choice(["text", "Text", " TEXT "]), draw.randrange(3), draw.choice([1, 3, 3])
    header, rows = ["id", "label"][: width - 1], [[str(n), "x"][: width - 1] for n in range(len(documents))]
    for row, cell in zip([header, *rows], [name, *documents], strict=True):
        row.insert(place, cell)
    for _ in range(draw.randrange(4)):
        rows.insert(draw.randrange(len(rows)), draw.choice([[], [""] * width]))
    title = draw.choice([[], [["Export of May"]], [["Survey, part 2", *[""] * (width - 1)], []]])
    text, quoting = io.StringIO(), draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(
        [*title, header, *rows]
    )
    return text.getvalue()


def as_json(documents, draw):
    records = [
        {"id": n, "Text": text, "tags": ["x"], "score": float("nan")} for n, text in enumerate(documents)
    ]
    shapes = [
        records,
        documents,
        {"version": [1], "data": records},
        {"result": {"count": 3, "items": records}, "ok": True},
        {"id": list(range(len(documents))), "text": documents},
        json.loads(pd.DataFrame(records).to_json()),
    ]
    return json.dumps(draw.choice(shapes), indent=draw.choice([None, 2]), ensure_ascii=draw.random() < 0.5)


def as_json_lines(documents, draw):
    escape = draw.random() < 0.5
    records = ({draw.choice(["text", "Text "]): text, "score": float("nan")} for text in documents)
    return draw.choice(["\n", "\n\n"]).join(json.dumps(record, ensure_ascii=escape) for record in records)


def as_prose(documents, draw):
    return draw.choice(["\n\n", "\n \n", "  \n\n\n"]).join(documents) + draw.choice(["", "\n", "\n\n"])


WRITERS = [
    ("txt", as_prose),
    ("md", as_prose),
    ("csv", lambda documents, draw: as_table(documents, draw, draw.choice(",;\t|"))),
    ("TSV", lambda documents, draw: as_table(documents, draw, "\t")),
    ("json", as_json),
    ("json", as_json_lines),
    ("jsonl", as_json_lines),
]


def save(text, draw):
    text = unicodedata.normalize(draw.choice(["NFC", "NFD"]), text).replace(
        "\n", draw.choice(["\n", "\r\n", "\r"])
    )
    encoding = draw.choice(["utf-8", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
    return ("\ufeff" * (encoding != "utf-8" or draw.random() < 0.5) + text).encode(encoding)


@pytest.mark.parametrize("seed", range(25))
def test_random_documents_read_back_from_every_format(seed, tmp_path, monkeypatch):
    draw = random.Random(seed)
    documents = random_documents(draw)
    pd.DataFrame({"id": 1, "text": documents}).to_parquet(tmp_path / "clean.parquet", row_group_size=7)
    clean = corpus_of(tmp_path / "clean.parquet")
    assert all_documents(clean) == sorted(documents)
    # Small blocks put their seams inside every kind of value.
    monkeypatch.setattr(text_files, "_BLOCK", draw.choice([211, 1 << 18]))
    for suffix, writer in WRITERS:
        content, packed = save(writer(documents, draw), draw), draw.random() < 0.3
        path = tmp_path / f"text.{suffix}{'.gz' * packed}"
        path.write_bytes(gzip.compress(content) if packed else content)
        assert corpus_of(path).data_hash == clean.data_hash, path


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("gb18030", "天地玄黄，宇宙洪荒"),
        ("big5", "天地玄黃，宇宙洪荒"),
        ("cp1252", "déjà “vu”"),
        ("cp1252", "¡¿Qué?! «þýða» ¯¯¯¯¯¯¯¯"),
        ("utf-16-le", "é"),
    ],
)
def test_an_encoding_without_a_mark_is_read_when_named(encoding, words, tmp_path):
    clean, lines = write(tmp_path / "clean.txt", [f"{words} {n}" for n in range(99)]), []
    (tmp_path / "old.txt").write_bytes(clean.read_text("utf-8").encode(encoding))
    corpus = corpus_of(tmp_path / "old.txt", f"data.encoding={encoding}", notify=lines.append)
    assert corpus.data_hash == corpus_of(clean).data_hash
    assert words in lines[0]


def test_a_tsv_without_quoting_keeps_its_quotes_and_rows(tmp_path):
    documents = ['"an open quote', *sentences(20), 'a closing one"', '"two" words']
    for kept in (documents, documents[:-1]):
        (tmp_path / "raw.tsv").write_text("id\ttext\n" + "".join(f"1\t{text}\n" for text in kept))
        assert all_documents(corpus_of(tmp_path / "raw.tsv")) == sorted(kept)


PLAIN = sentences(30)


@pytest.mark.parametrize(
    ("name", "head", "row", "options"),
    [
        ("a.csv", "id,utterance,kind\n", "1,{},text", []),
        ("a.csv", "Exported:,today\nid,text\n", "1,{}", []),
        ("a.csv", "sep=;\n;text\n", "0;{}", []),
        ("a.csv", "id, text\n", '1, "{}"', []),
        ("a.csv", "review\n", "{}", []),
        ("a.csv", "0,1\n", "{},1", []),
        ("a.csv", "review,label\n\n", "{},good", []),
        ("a.csv", "Reviews, May\n\nreview,label\n", "{},good", ["data.column=review"]),
        ("a.csv", "标题,正文\n", "some words of a title,{}", []),
        ("a.csv", "question,Answer\n", "what is this all about,{}", ["data.column=answer"]),
        ("a.tsv", "", "2\t{}", ["data.column=2"]),
        ("a.jsonl", "", '{{"id": "x1", "post": {{"words": "{}"}}}}', []),
        ("a.jsonl", "", '{{"text": "not this", "post": {{"body": "{}"}}}}', ["data.column=post.body"]),
        ("a.jsonl", "", '"{}"', []),
        ("wiki.train", "", " {} ", []),
    ],
)
def test_the_text_column_is_found(name, head, row, options, tmp_path):
    (tmp_path / name).write_text(head + "".join(row.format(text) + "\n" for text in PLAIN), encoding="utf-8")
    assert all_documents(corpus_of(tmp_path / name, *options)) == sorted(PLAIN)


@pytest.mark.parametrize("line_end", ["\n", "\r\r\n"])
def test_a_short_first_text_casts_no_doubt_on_the_header(line_end, tmp_path):
    documents = ["Great", *PLAIN]
    rows = ["review,author", *(f"{text},user{n}" for n, text in enumerate(documents))]
    (tmp_path / "a.csv").write_bytes(line_end.join(rows).encode())
    assert all_documents(corpus_of(tmp_path / "a.csv")) == sorted(documents)


@pytest.mark.parametrize("name", ["review", None])
@pytest.mark.parametrize("first", ["Great", "a sentence of five words"])
def test_one_column_of_pandas_is_read_beside_its_index(name, first, tmp_path):
    pd.Series([first, *PLAIN], name=name).to_csv(tmp_path / "a.csv")
    assert all_documents(corpus_of(tmp_path / "a.csv")) == sorted([first, *PLAIN])


def test_joined_exports_do_not_train_on_their_headers(tmp_path):
    parts = [pd.DataFrame({"text": texts, "n": 1}).to_csv(index=False) for texts in (PLAIN[:9], PLAIN[9:])]
    (tmp_path / "a.csv").write_bytes(b"".join(part.encode("utf-8-sig") for part in parts))
    assert all_documents(corpus_of(tmp_path / "a.csv")) == sorted(PLAIN)


def test_a_total_without_text_is_no_obstacle(tmp_path):
    (tmp_path / "a.csv").write_text(
        "id,text,n\n" + "".join(f"1,{text},2\n" for text in PLAIN) + "Total,,60\n"
    )
    assert all_documents(corpus_of(tmp_path / "a.csv")) == sorted(PLAIN)


def test_commas_in_a_single_column_are_text(tmp_path):
    documents = [f"well, {text}" for text in PLAIN]
    (tmp_path / "one.csv").write_text("text\n" + "\n".join(documents))
    assert all_documents(corpus_of(tmp_path / "one.csv")) == sorted(documents)


@pytest.mark.parametrize("unlabelled", [[29], [7, 29], range(20, 30), range(30)])
def test_rows_without_a_label_are_read(unlabelled, tmp_path):
    labels = [None if row in unlabelled else "good" for row in range(30)]
    pd.DataFrame({"text": PLAIN, "label": labels}).to_csv(tmp_path / "a.csv", index=False)
    assert all_documents(corpus_of(tmp_path / "a.csv")) == sorted(PLAIN)


def test_a_byte_order_mark_outranks_the_named_encoding(tmp_path):
    documents = [f"天地 {text}" for text in PLAIN]
    for name, part, encoding in (("a", documents[:9], "gb18030"), ("b", documents[9:], "utf-8-sig")):
        (tmp_path / f"{name}.txt").write_text("\n".join(part), encoding=encoding)
    assert all_documents(corpus_of(tmp_path, "data.encoding=gb18030")) == sorted(documents)


def test_half_an_emoji_reads_the_same_from_json_and_json_lines(tmp_path):
    documents = [*PLAIN, "cut \ud83d", "\ude00 cut"]
    (tmp_path / "a.json").write_text(json.dumps(documents))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, documents)))
    assert corpus_of(tmp_path / "a.json").data_hash == corpus_of(tmp_path / "a.jsonl").data_hash


def test_records_without_text_are_counted_and_numbers_keep_their_spelling(tmp_path):
    rows, lines = (
        [*map(json.dumps, ({"text": text} for text in PLAIN)), '{"text": 1.10}', '{"text": null}', "{}"],
        [],
    )
    (tmp_path / "a.jsonl").write_text("\n".join(rows))
    assert all_documents(corpus_of(tmp_path / "a.jsonl", notify=lines.append)) == sorted([*PLAIN, "1.10"])
    assert lines == ["Records skipped for having no text: 2."]


def test_plain_text_is_split_by_paragraph_line_or_file(tmp_path):
    first, second = "\n".join(PLAIN[:3]), "\n".join(PLAIN[3:6])
    write(tmp_path / "a.txt", [first, second])
    write(tmp_path / "b.txt", PLAIN[6:8])
    assert all_documents(corpus_of(tmp_path / "a.txt")) == sorted([first, second])
    assert all_documents(corpus_of(tmp_path / "a.txt", "data.document=line")) == sorted(PLAIN[:6])
    assert f"{first}\n\n{second}" in all_documents(corpus_of(tmp_path, "data.document=file"))


def test_a_text_of_one_long_line_is_cut_at_spaces_wherever_blocks_end(tmp_path, monkeypatch):
    text = " ".join(sentences(4000))
    one = corpus_of(write(tmp_path / "one.txt", [text]))
    monkeypatch.setattr(text_files, "_BLOCK", 5000)
    assert corpus_of(write(tmp_path / "other.txt", ["", text])).data_hash == one.data_hash
    assert documents_of(one.validation)
    assert sorted(" ".join(all_documents(one)).split()) == sorted(text.split())
