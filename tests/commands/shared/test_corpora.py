"""`usage`, a trim and `check --text` read the same corpora in the same way."""

import csv
import gzip
import io
import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

import embcli
from embcli.analysis import tokenising
from embcli.commands.shared.corpora import count_corpora
from embcli.core.options import OpenOptions
from embcli.formats.datasets.corpus import count_tokens
from embcli.sources.memory.vocabs import vocab_of
from embcli.sources.schemes import open_file
from tests.support import run

TEXTS = ["the cat saw a wombat, twice", 'a "dog"; the end', "the king and the queen", "a cat"]
CODE = Path(csv.__file__).read_text()


def as_lines(records):
    return "".join(json.dumps(each) + "\n" for each in records)


def as_sheet(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def as_frame(write_table, **columns):
    sink = io.BytesIO()
    write_table(pa.table(columns), sink)
    return sink.getvalue()


def as_arrow(table, sink):
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


LABELLED = [(at, text, "very good") for at, text in enumerate(TEXTS)]
PAIRS = [TEXTS[:2], TEXTS[2:]]
CHATS = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in PAIRS]
SHAREGPT = [[{"from": "human", "value": q}, {"from": "gpt", "value": a}] for q, a in PAIRS]
CORPORA = {
    "text.jsonl": as_lines({"Text": each, "source": "a b"} for each in TEXTS),
    "obvious.jsonl": as_lines({"id": "x1", "note": each, "kind": "pos"} for each in TEXTS),
    "messages.jsonl.gz": gzip.compress(as_lines({"messages": each} for each in CHATS).encode()),
    "sharegpt": as_lines({"id": "a", "conversations": each} for each in SHAREGPT),
    "pairs.jsonl": as_lines({"prompt": q, "completion": a} for q, a in PAIRS),
    "chat-pairs.jsonl": as_lines({"prompt": [q], "completion": [a]} for q, a in CHATS),
    "comma.csv": as_sheet([("id", "text", "label"), *LABELLED]),
    "semicolon.txt": as_sheet([("id", "text", "label"), *LABELLED], ";"),
    "titled.csv.gz": gzip.compress(
        as_sheet([("Reviews, 2020",), (), ("No", "Notes", "Sentiment"), *LABELLED], ";").encode()
    ),
    "tabs.tsv": as_sheet([("COMPLETION", "Prompt"), *(each[::-1] for each in PAIRS)], "\t"),
    "headerless.tsv": as_sheet([("ham", each) for each in TEXTS], "\t"),
    "one-column.csv": as_sheet([("text",), *zip(TEXTS)]),
    "bare-column.csv": as_sheet(zip(TEXTS)),
    "chats.csv": as_sheet([("messages",), *zip(map(json.dumps, CHATS))]),
    "obvious.parquet": as_frame(pq.write_table, idx=[0, 1, 2, 3], sentence=TEXTS),
    "sharegpt.parquet": as_frame(pq.write_table, conversations=SHAREGPT),
    "data.arrow": as_frame(as_arrow, text=TEXTS),
}


@pytest.mark.parametrize("name", CORPORA)
def test_every_form_gives_the_words_of_the_plain_text(write, name):
    plain, other = write("plain.txt", "\n".join(TEXTS)), write(name, CORPORA[name])
    expected, found = (embcli.usage("sample:vectors", each) for each in (plain, other))
    for field in ("words", "tokens", "unknown", "rows_used"):
        assert getattr(found, field) == getattr(expected, field)
    report = run("check", "sample:vectors", "--input", other, "--text", "--format", "json").json()
    assert report["input_ids_checked"] == expected.tokens == 17
    words = [
        count_tokens(open_file(str(each), OpenOptions()), OpenOptions(), None)
        for each in (plain, other)
    ]
    assert words[0] == words[1]


def test_prose_with_commas_is_no_sheet(write):
    prose = write("prose.txt", "text, then more\nthe cat sat\nthe dog ran, and ran, and ran\n")
    assert embcli.usage("sample:vectors", prose).words == 13


def test_several_fields_must_be_named(write):
    data = write("qa.jsonl", as_lines({"question": q, "answer": a} for q, a in PAIRS))
    run("usage", "sample:vectors", data).fails("qa.jsonl, line 1", "'question'", "--field")
    assert embcli.usage("sample:vectors", data, field="question,answer").words == 17


@pytest.mark.parametrize("command", [["usage"], ["check", "--text", "--input"]])
def test_an_error_names_its_file(write, command):
    for name, content, cause in [
        ("odd.txt", b"the cat\ncaf\xe9\n", "odd.txt, line 2: not UTF-8"),
        ("odd.csv", "text,label\nthe cat,1\nthe,dog,2\n", "odd.csv, line 3: 3 cells"),
        ("odd", "text;label (0/1)\nthe cat;1\nthe;dog;2\n", "odd, line 3: 3 cells"),
        ("array.jsonl", '[{"text": "a"}, {"text": "b"}]', "array.jsonl is not JSON Lines"),
        ("odd.jsonl", '{"text": "a"}\n{"other": "b"}\n', "odd.jsonl, line 2"),
        ("empty.csv", "text,label\n", "empty.csv holds no text"),
    ]:
        run(command[0], "sample:vectors", *command[1:], write(name, content)).fails(cause)


def test_subwords_with_no_tokenizer_fit_only_text_that_is_split_already(write):
    vocab = write("pieces.txt", "▁the\n▁cat\ns\n")
    run("usage", vocab, write("raw.txt", "the cats\n")).fails("raw.txt", "--tokenizer")
    assert embcli.usage(vocab, write("split.txt", "▁the ▁cat s\n")).rows_used == 3


def trained(kind):
    """Each kind treats spaces, line ends or the start of a text in its own way."""
    if kind == "WordPiece":
        tokenizer = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(vocab_size=400, special_tokens=["[UNK]"])
    else:
        tokenizer = tokenizers.Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(vocab_size=700, max_token_length=16)
    if kind == "phrases":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    elif kind == "lone line ends":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif kind == "byte-level":
        pattern = tokenizers.Regex(r" ?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+\n*|\s+(?!\S)|\s+")
        steps = [
            pre_tokenizers.Split(pattern, "isolated"),
            pre_tokenizers.ByteLevel(False, False, False),
        ]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.train_from_iterator([CODE, "0123456789" * 50, "猫が犬を見た。" * 20], trainer)
    return tokenizer


@pytest.fixture(scope="module", params=["byte-level", "lone line ends", "phrases", "WordPiece"])
def tokenizer(request):
    return trained(request.param)


def test_a_long_text_is_cut_with_no_change_to_its_tokens(tokenizer, monkeypatch):
    monkeypatch.setattr(tokenising, "_PIECE", 1500)
    choose = random.Random(0).choices
    runs = [
        *("".join(choose(letters, k=5000)) for letters in ("0123456789", "猫が犬を見た。")),
        " " * 5001,
        "a" * 5001,
    ]
    texts = ["short", CODE, *(f"if x {run} end" for run in runs)]
    vocab = vocab_of(tokenizer, "vocab")
    found = [ids.tolist() for ids in tokenising.split_texts(vocab, texts).each()]
    assert found == [each.ids for each in tokenizer.encode_batch(texts)]
    pieces = [text for text, _ in tokenising._pieces(vocab.tokenizer, CODE)]
    assert max(map(len, pieces)) < 4000


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_trim_counts_a_text_both_whole_and_line_by_line(tokenizer, write, line_end):
    path = write("code.py", CODE.replace("\n", line_end).encode())
    counts = count_corpora(vocab_of(tokenizer, "vocab"), None, [str(path)], None, OpenOptions())
    lines = [line for line in CODE.split("\n") if line.strip()]
    by_line = [each for line in tokenizer.encode_batch(lines) for each in line.ids]
    whole = [CODE, CODE.replace("\n", line_end)]
    others = tokenizer.encode_batch([*whole, *(s for t in whole for s in t.splitlines(True))])
    assert np.array_equal(counts.by_id, np.bincount(by_line, minlength=len(counts.by_id)))
    assert set(np.flatnonzero(counts.for_trim)) == {*by_line, *(i for e in others for i in e.ids)}
    assert all(counts.for_trim[each.ids].all() for each in tokenizer.encode_batch(counts.sample))
