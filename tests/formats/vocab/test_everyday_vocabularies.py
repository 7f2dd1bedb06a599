"""Vocabularies as other programs write them and as people type them."""

import base64
import io
import json
import sys
import zipfile
from collections import Counter, OrderedDict, defaultdict
from pprint import pformat
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.formats.text_reading import read, refusal
from tests.support import TINY, run

SAVINGS = {
    "unix": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
saved = pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)


@saved
@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("<unk> 1\nfig 2\nyam 3\n", [None, "<unk>", "fig", "yam"]),
        ("fig,1\nyam,2\n", [None, "fig", "yam"]),
        ("1\tfig\n2\tyam\n", [None, "fig", "yam"]),
        ("fig;2\nyam;3\noat;4\n", [None, None, "fig", "yam", "oat"]),
        ("a 2\nb 4\nc 1\nd 3\n", [None, "c", "a", "d", "b"]),
        ("a 0\nb 1\nc 2\nd 5\n", ["a", "b", "c", None, None, "d"]),
        ("a 1 500\nb 2 40\nc 3 7\n", [None, "a", "b", "c"]),
        ("猫\t１\n犬\t２\n", [None, "猫", "犬"]),
        ("a 4\nb 3\nc 2\nd 1\n", ["a", "b", "c", "d"]),
        ("2\n/m/fig\t1\n/m/yam\t0\n", ["/m/yam", "/m/fig"]),
        ("2\nred fig 1\nyam 0\n", ["yam", "red fig"]),
        ("2,\nfig,1\nyam,0\n", ["yam", "fig"]),
        ("fig, yam, red oat\n", ["fig", "yam", "red oat"]),
        ('fig;"a;b";1990;\n', ["fig", "a;b", "1990"]),
        ("'fig', 'yam'", ["fig", "yam"]),
        ("fig,\xa0yam,\u3000oat\n", ["fig", "yam", "oat"]),
        ("猫、犬、鳥\n", ["猫", "犬", "鳥"]),
        ("count\tid\nfig\t9\t1\nyam\t4\t0\n", ["yam", "fig"]),
        ('"word" "count"\n"1" "fig" 9\n"2" "yam" 4\n', ["fig", "yam"]),
        ("token:string,id:int\nfig,1\nyam,0\n", ["yam", "fig"]),
    ],
)
def test_each_token_gets_its_id(save, text, tokens):
    result = read(save(text))
    assert (result.tokens, result.values) == (tokens, None)
    assert "warning" not in result.said


def test_both_readings_of_a_column_of_numbers_are_offered():
    assert "--id-column none" in read("fig 1\nyam 2\n").said
    assert read("fig 1\nyam 2\n", id_column="none").tokens == ["fig", "yam"]
    assert "--id-column 2" in read("fig 3\nyam 1\n").said
    assert read("fig 3\nyam 1\n", id_column="2").tokens == [None, "yam", None, "fig"]


def test_ids_from_one_fit_the_table_that_they_label():
    assert read("fig 1\nyam 2\n", rows=3).tokens == [None, "fig", "yam"]
    exact = read("fig 1\nyam 2\n", rows=2)
    assert exact.tokens == ["fig", "yam"]
    assert "--id-column 2" in exact.said


def test_a_wrong_count_above_the_ids_is_a_warning():
    result = read("4\nfig\t3\nyam\t0\n")
    assert result.tokens == ["yam", None, None, "fig"]
    assert "warning: file.txt: the count above the rows is 4, but the file holds 2" in result.said


@pytest.mark.parametrize(("gap", "name"), [(" ", "glove"), (",", "csv"), ("\t", "tsv")])
def test_small_whole_numbers_name_the_other_reading(gap, name):
    text = "<pad> 0 0\nthe 1 0\ncat 2 1\nsat 3 4\n".replace(" ", gap)
    assert f"--source-format {name}" in read(text).said
    assert read(text, source_format=name).values.tolist() == [[0, 0], [1, 0], [2, 1], [3, 4]]


@saved
@pytest.mark.parametrize(
    ("text", "token", "ids"),
    [
        ("movieId,title\n1,Fig (1995)\n3,Yam (1996)\n", "title", "movieId"),
        ("item_id;idx;title\n70;3;Yam (1996)\n90;1;Fig (1995)\n", "title", "idx"),
        ("movieId\ttitle\tgenre\n1\tFig (1995)\ta|b\n3\tYam (1996)\tc\n", "Title", "1"),
        ("1,Fig (1995),a\n3,Yam (1996),b\n", "2", "1"),
    ],
)
def test_the_options_that_an_error_names_settle_the_columns(save, text, token, ids):
    assert all(name in refusal(save(text)) for name in ("--token-column", "--id-column"))
    for rows in (None, 4):
        tokens = read(save(text), rows, token_column=token, id_column=ids).tokens
        assert tokens == [None, "Fig (1995)", None, "Yam (1996)"]


def test_a_chosen_name_shows_which_line_is_the_header():
    assert read("name,city\nann,rome\nbo,oslo\n", token_column="city").tokens == ["rome", "oslo"]
    assert "--id-column movieId" in read("movieId,title\n1,a\n5,b\n", token_column="title").said


def test_column_options_apply_to_the_vocab_file(tmp_path):
    (tmp_path / "movies.csv").write_text("movieId,title\n1,Fig\n3,Yam\n")
    chosen = ["--token-column", "title", "--id-column", "movieId"]
    found = run("lookup", "random:4", "Yam", "--vocab", tmp_path / "movies.csv", *chosen)
    assert found.tsv()[1][2] == "3"
    run("lookup", "random:4", 0, "--vocab", TINY, *chosen).fails("can have no effect")


PRINTED = ["<pad>", "don't", 'a"\\\n', "猫", "1", "[x]", "...", "None"]
IDS = {token: row for row, token in enumerate(PRINTED)}


@saved
@pytest.mark.parametrize(
    "text",
    [
        *map(repr, [PRINTED, tuple(PRINTED), IDS, dict(enumerate(PRINTED)), list(IDS.items())]),
        *map(repr, [OrderedDict(IDS), defaultdict(int, IDS), IDS.keys(), np.array(PRINTED)]),
        repr(Counter({token: 99 - row for token, row in IDS.items()})),
        repr({np.str_(token): np.int64(row) for token, row in IDS.items()}),
        str(np.array(PRINTED)),
        pformat(IDS, width=10) + "\n",
        f"stoi = {IDS}\n",
    ],
)
def test_a_printed_python_value_is_a_vocabulary(save, text):
    assert read(save(text)).tokens == PRINTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (str(np.array([f"w{row}" for row in range(2000)])), "left tokens out"),
        ("['fig', 'yam', 'oa", "no closing bracket"),
        ("['fig', open('x')]", "not a flat list"),
        ("{'fig': 0, 'yam': 0}", "both have ID 0"),
    ],
    ids=lambda value: value[:20],
)
def test_a_python_value_that_is_no_whole_vocabulary_is_refused(text, cause):
    assert cause in refusal(text)


def test_a_line_of_words_is_a_vocabulary_when_asked():
    assert "--source-format token-line" in refusal("fig yam , oat rye pea bean")
    assert read("fig yam oat\n", source_format="token-line").tokens == ["fig", "yam", "oat"]
    assert "running text" in refusal("Well, it was late.\n")


RANKS = [b"a", b"b", b" ab", b"\xe7\x8c", b"\n", b"abc", b"that"]
TIKTOKEN = "".join(f"{base64.b64encode(token).decode()} {at}\n" for at, token in enumerate(RANKS))


@saved
def test_tiktoken_ranks_match_its_own_reader(save, tmp_path, monkeypatch):
    load = pytest.importorskip("tiktoken.load", reason="tiktoken is not installed")
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    (tmp_path / "ranks").write_text(TIKTOKEN)
    result = read(save(TIKTOKEN))
    ours = {token.encode(errors="surrogateescape"): at for at, token in enumerate(result.tokens)}
    assert ours == load.load_tiktoken_bpe(str(tmp_path / "ranks"))
    assert not result.said


def test_tiktoken_ranks_cannot_split_text(tmp_path):
    (tmp_path / "tokenizer.model").write_text(TIKTOKEN)
    for source in (["random:7", "--vocab", tmp_path], [tmp_path / "tokenizer.model"]):
        assert run("lookup", *source, " ab").tsv()[1][2] == "2"
        run("lookup", *source, "--text", "a b").fails("--tokenizer")
    assert "line 8" in refusal(TIKTOKEN + "fig! 7\n")
    assert read("that 500\nwith 400\n==== 9\n").tokens == ["that", "with", "===="]


def _keras_json(**settings):
    """The layout of `Tokenizer.to_json` in keras/src/legacy/preprocessing/text.py."""
    index = {"<OOV>": 1, "fig": 2, "猫": 3}
    inner = {
        "word_counts": {"fig": 5, "猫": 2},
        "index_word": {row: word for word, row in index.items()},
        "word_index": index,
    }
    config = {"num_words": None, "oov_token": "<OOV>", **settings}
    config |= {name: json.dumps(value) for name, value in inner.items()}
    return json.dumps({"class_name": "Tokenizer", "config": config})


@saved
@pytest.mark.parametrize("text", [_keras_json(), json.dumps(_keras_json())], ids=["once", "twice"])
def test_a_keras_tokenizer_keeps_row_zero_for_padding(save, text):
    result = read(save(text))
    assert result.tokens == [None, "<OOV>", "fig", "猫"]
    assert (result.vocab.declared_padding_id, result.vocab.unknown_id) == (0, 1)


def test_a_keras_tokenizer_is_cut_to_its_num_words():
    assert read(_keras_json(num_words=3), rows=3).tokens == [None, "<OOV>", "fig"]


class _Saved:
    """Pickles as one of torchtext's classes does: its name, and then its state."""

    def __init__(self, state):
        self.state = state

    def __getstate__(self):
        return self.state


def _torchtext_file(monkeypatch, classes):
    """The states are those of torchtext/vocab.py up to 0.9, and of csrc/vocab.cpp after that."""
    kinds = {}
    for module in ("torchtext", "torchtext.vocab", "torchtext._torchtext"):
        kinds[module] = type("Vocab", (_Saved,), {"__module__": module})
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(Vocab=kinds[module]))
    torch.save(
        classes(kinds["torchtext.vocab"], kinds["torchtext._torchtext"]), file := io.BytesIO()
    )
    return file.getvalue()


ITOS = ["<unk>", "<pad>", "fig"]


@pytest.mark.parametrize(
    "vectors", [None, torch.arange(6.0).reshape(3, 2)], ids=["bare", "vectors"]
)
def test_an_old_torchtext_vocabulary(monkeypatch, tmp_path, vectors):
    # Looking up an unknown word adds it to stoi, with the ID of <unk>.
    stoi = {"<unk>": 0, "<pad>": 1, "fig": 2, "never seen": 0}
    state = {"freqs": Counter(fig=9), "itos": ITOS, "stoi": stoi, "vectors": vectors}
    (tmp_path / "v.pt").write_bytes(_torchtext_file(monkeypatch, lambda old, _: old(state)))
    rows = run("show-table", tmp_path / "v.pt", "--format", "json").json()
    assert [row["token"] for row in rows] == ITOS
    assert vectors is None or [row["vector"] for row in rows] == vectors.tolist()


def test_a_new_torchtext_vocabulary(monkeypatch):
    def vocab(module, compiled):
        return module({"training": True, "vocab": compiled(("0.0.2", [0], ITOS, []))})

    data = _torchtext_file(monkeypatch, vocab)
    assert read(data).tokens == read(data, rows=3).tokens == read(data, rows=8).tokens == ITOS


@pytest.mark.parametrize(
    ("option", "advice"), [("--vocab", "Unpack"), ("--input", "--data-member")]
)
def test_only_the_source_is_advised_to_use_member(tmp_path, option, advice):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("a.txt", "0\n")
        archive.writestr("b.txt", "1\n")
    result = run("check", "random:4", option, tmp_path / "x.zip").fails("'b.txt'", advice)
    assert "--member" not in result.err
    run("check", tmp_path / "x.zip").fails("--member")


def test_a_total_of_scores_gets_a_warning():
    assert "holds the sum" in read("fig\t-3.25\nyam\t-7.5\nTotal\t-10.75\n").said


def test_a_header_over_no_vectors_is_no_line_of_tokens():
    assert "a header and no rows" in refusal("name,embedding\n", name="empty.csv")


def test_one_stray_nul_is_not_called_utf16():
    assert "UTF-16" not in refusal("the cat sat\nthe dog sat down\0\n")
