"""`usage`, and the corpora that it shares with a trim."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import embcli
from embcli.commands.edit.inputs import tokens_in_file
from embcli.core.options import OpenOptions
from tests.commands.edit.models import BERT, GPT2, LLAMA, T5, TEXT
from tests.support import run

DOCUMENTS = [*TEXT[:20], *["the catbird, a Catbird and the dogfish ☃ catbird."] * 9]


@pytest.fixture
def text(write):
    return write("corpus.txt", "\r\n\r\n".join(DOCUMENTS))


def usage(*arguments, stdin=b""):
    return run("usage", *arguments, "--format", "json", stdin=stdin).ok().json()


@pytest.mark.parametrize("kind", [GPT2, BERT, T5, LLAMA])
def test_the_counts_are_those_of_transformers_and_its_words_can_be_added(saved, text, out, kind):
    def encoded(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        ids = tokenizer(DOCUMENTS, add_special_tokens=False).input_ids
        return [each for document in ids for each in document], tokenizer.unk_token_id

    report, (ids, unknown_id) = usage(saved(kind), text), encoded(saved(kind))
    assert (report["tokens"], report["rows_used"]) == (len(ids), len(set(ids)))
    assert report["unknown"] == ids.count(unknown_id)
    assert report["documents"] == len(DOCUMENTS)
    assert report["tokens_per_word"] == len(ids) / len(" ".join(DOCUMENTS).split())
    assert report["words_to_add"][0]["token"].strip() == "catbird"

    trim = run("edit", saved(kind), "--trim-to", text, "--dry-run", "--format", "json").json()
    assert report["trim"]["rows"] == trim["rows_after"]

    words = out.with_name("words.tsv")
    run("usage", saved(kind), text, "--words", 2, "-o", words).ok()
    run("edit", saved(kind), "--add-file", words, "-o", out).ok()
    saving = sum(word["saved"] for word in report["words_to_add"][:2])
    assert len(ids) - len(encoded(out)[0]) == saving


def test_every_format_gives_the_same_counts(saved, text, write, tmp_path):
    lines = "".join(json.dumps({"id": 1, "body": each}) + "\n" for each in [*DOCUMENTS, None])
    chat = json.dumps({"body": [{"role": "user", "content": each} for each in DOCUMENTS]})
    pq.write_table(pa.table({"body": [*DOCUMENTS, None]}), tmp_path / "a.parquet", row_group_size=7)
    messages = [
        {"role": "assistant", "tool_calls": []},
        {"from": "human", "value": DOCUMENTS[0]},
        {"role": "user", "content": [{"type": "text", "text": each} for each in DOCUMENTS[1:]]},
    ]
    inputs = [
        [write("a.jsonl.gz", gzip.compress(lines.encode())), "--field", "body"],
        [write("chat.jsonl", chat), "--field", "body"],
        [tmp_path / "a.parquet", "--field", "body"],
        [write("a.txt", "\n".join(DOCUMENTS).encode("utf-16"))],
        [write("b.txt", "\n".join(DOCUMENTS).encode("gb18030")), "--data-encoding", "gb18030"],
        [write("1.txt", "\n".join(DOCUMENTS[:5])), write("2.txt", "\n".join(DOCUMENTS[5:]))],
        [write("nan", lines.replace('"id": 1', '"id": NaN')), "--field", "body"],
        [write("parts.jsonl", json.dumps({"text": messages}))],
        ["-"],
    ]
    expected = usage(saved(GPT2), text) | {"corpora": None}
    for arguments in inputs:
        report = usage(saved(GPT2), *arguments, stdin=text.read_bytes())
        assert report | {"corpora": None} == expected, arguments


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ('{"title": "a b", "body": "a"}\n', ["line 1", "'body'", "--field"]),
        ('{"text": "a"}\n{"text": \n', ["line 2", "not valid JSON"]),
        ('{"text": 3}\n', ["does not hold text"]),
        ('[\n {"text": "a"}\n]\n', ["JSON Lines"]),
        (b"fine\ncaf\xe9\n", ["line 2", "--data-encoding"]),
        ("\n \n", ["no text"]),
        ("label,question,answer\n1,a b,c d\n", ["'question'", "--field"]),
        (b"\xff\xff\xff\xff\x70\0\0\0", ["corpus is cut short"]),
        (b"PAR1\x15\x00 cut short", ["corpus is damaged"]),
    ],
)
def test_a_bad_corpus_is_explained(write, content, fragments):
    run("usage", "sample:vocab", write("corpus", content)).fails(*fragments)


def test_half_an_emoji_in_scraped_text_is_one_unknown_character(saved, write):
    half, whole = (
        write(name, json.dumps({"text": f"a {text}"}))
        for name, text in [("a", "\ud83d"), ("b", "\ufffd")]
    )
    assert usage(saved(GPT2), half)["tokens"] == usage(saved(GPT2), whole)["tokens"]


def test_the_readable_report_is_not_taken_for_a_list_of_tokens(saved, text, out):
    report = out.with_name("words.txt")
    run("usage", saved(GPT2), text, "-o", report).ok()
    run("edit", saved(GPT2), "--add-file", report, "-o", out).fails("--format tsv")


def test_a_space_after_a_listed_token_gets_a_warning(saved, write):
    result = run("edit", saved(GPT2), "--add-file", write("new", "<tool> \n"), "--dry-run").ok()
    assert "part of its token: '<tool> '" in result.err


def test_it_names_the_under_trained_rows_that_the_corpus_uses(copy_of, write):
    source = copy_of(GPT2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    (used,), (unused,) = tokenizer.encode(" the"), tokenizer.encode("~")
    never_trained = tokenizer.convert_tokens_to_ids([*map(chr, [0xC0, 0xC1, *range(0xF5, 0x100)])])
    tensors = load_file(source / "model.safetensors")
    clump = [*never_trained, used, unused]
    tensors["transformer.wte.weight"][clump] = 0.01 + 1e-4 * torch.randn(len(clump), 16)
    save_file(tensors, source / "model.safetensors")
    report = usage(source, write("corpus.txt", "on the mat by the dog\n"))
    assert [(row["id"], row["count"]) for row in report["undertrained"]] == [(used, 2)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("new", "token,count\nwombat,5\nquoll,3\n"),
        ("new", "New words\n\nCOUNT;Word\r\n5;wombat\r\n3;quoll\r\n"),
        ("new", "count\ttoken\n5\twombat\n3\tquoll\n"),
        ("new", 'word,meaning\n"wombat","a burrower, stout"\nquoll,a hunter\n'),
        ("new.csv", "token\nwombat\nquoll\n"),
    ],
)
def test_a_list_of_tokens_may_have_a_header(write, name, text):
    assert tokens_in_file(str(write(name, text)), OpenOptions()) == ["wombat", "quoll"]


@pytest.mark.parametrize(
    "text",
    [
        "wombat,5\nquoll,3\n",
        "token count\nwombat 5\n",
        "token,count\n",
        "token,n\na,1\nb,2\nTotal,3\n",
    ],
)
def test_unclear_columns_never_become_tokens(write, text):
    with pytest.raises(embcli.EmbcliError, match=r"has columns|no rows|the sum"):
        tokens_in_file(str(write("new", text)), OpenOptions())
