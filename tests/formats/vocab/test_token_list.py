import gzip
import json

import pytest

from embcli import EmbcliError
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats.vocab.token_list import write_vocab
from embcli.storage.outputs import writing
from tests.formats.text_reading import read, refusal

JAPANESE = "<pad>\nこんにちは\n世界\n"


@pytest.mark.parametrize(
    "content",
    [
        b"fig\nyam\noat",
        b"fig\r\nyam\r\noat\r\n",
        b"fig\ryam\roat\r",
        b"fig\r\nyam\noat\r\n\n\n",
        b"\xef\xbb\xbffig\n  yam\t\noat \n",
        "fig\nyam\noat\n".encode("utf-16"),
        gzip.compress(b"fig\nyam\noat\n"),
    ],
)
def test_a_list_that_stands_alone_is_read_as_meant(content):
    found = read(content)
    assert (found.tokens, found.said) == (["fig", "yam", "oat"], "")


def test_only_a_line_end_splits_or_is_trimmed():
    tokens = ["a", "\u2028", "b\x85c", "\xa0", "d\x0ce", "\u3000"]
    text = "\n".join(tokens) + "\n"
    assert read(text).tokens == read(text, rows=6).tokens == tokens


def test_blank_lines_are_skipped_alone_and_counted_beside_a_table():
    alone = read("a\n\n\nb\n")
    assert alone.tokens == ["a", "b"]
    assert "2 blank lines (line 2 and 3)" in alone.said
    for exact in (read("a\n\n\nb\n", rows=4), read("a\n\n\nb\n", source_format="lines")):
        assert exact.tokens == ["a", "", "", "b"]
        assert "(ID 1 and 2)" in exact.said


def test_the_forgiving_reading_is_used_where_only_it_fits():
    found = read("a \n\nb\n", rows=2)
    assert found.tokens == ["a", "b"]
    assert "3 lines for 2 rows" in found.said
    assert read("a \n\nb\n", rows=2, source_format="lines").tokens == ["a ", "", "b"]
    assert read("a \n\nb\n", rows=8).tokens == ["a ", "", "b"]


def test_cr_goes_only_when_every_line_has_one():
    assert read("a\r\nb\r\n", rows=2).tokens == ["a", "b"]
    assert read("a\n\r\nx\ry\nb\n", rows=4).tokens == ["a", "\r", "x\ry", "b"]


def test_a_repeated_token_keeps_both_ids():
    assert read("fig\nyam\nfig\n").vocab.tokens.find(["fig"]) == [(0, 2)]


@pytest.mark.parametrize(
    ("text", "encoding", "advice"),
    [
        (JAPANESE, "shift_jis", "Shift-JIS\nPass --encoding shift_jis"),
        ("猫\n犬\n", "shift_jis", "Shift-JIS"),
        (JAPANESE + "①\n", "cp932", "--encoding cp932"),
        (JAPANESE, "euc_jp", "--encoding euc_jp"),
        ("fig\ncafé\nyam\n", "latin-1", "line 2: not UTF-8\nPass --encoding"),
        ("fig\nyam\n", "utf-16-le", "--encoding utf-16-le"),
        ("fig\nyam\n", "utf-16-be", "--encoding utf-16-be"),
        ("こんにちは\n世界\n", "utf-16-le", "--encoding utf-16-le"),
        ("こんにちは\n世界\n", "utf-16-be", "--encoding utf-16-be"),
    ],
)
def test_another_encoding_needs_its_option(text, encoding, advice):
    assert advice in refusal(text.encode(encoding))
    assert read(text.encode(encoding), encoding=encoding).tokens == text.split()


def test_tokens_cut_inside_a_character_keep_their_bytes():
    found = read(b"\ncaf\xc3\ncaf\n" + "日本".encode()[:-1] + b"\n")
    assert found.tokens == ["caf\udcc3", "caf", "日\udce6\udc9c"]
    assert "2 tokens are not valid UTF-8 (ID 0 and 2)" in found.said
    assert read(b"\xe9\n\xff\n", encoding="utf-8").tokens == ["\udce9", "\udcff"]


def test_a_huge_token_names_the_limit():
    assert "line 2: past the limit on token length" in refusal("a\n" + "é" * 40_000 + "\nb\n")
    assert len(read("a\n" + "é" * 30_000 + "\nb\n").tokens[1]) == 30_000


@pytest.mark.parametrize("tokens", [[" fig"], []])
def test_an_older_list_is_not_left_to_label_the_new_table(tmp_path, write, tokens):
    write("table.vocab.txt", "fig\n")
    with pytest.raises(EmbcliError, match="would be taken"), writing(force=True) as outputs:
        write_vocab(Vocab(TokenList(tokens)), tmp_path / "table", outputs)


def test_bert_matches_its_tokenizer(hub_model):
    folder = hub_model("google-bert/bert-base-uncased")
    expected = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    for rows in (None, len(expected)):
        found = read((folder / "vocab.txt").read_bytes(), rows)
        assert (found.tokens, found.said) == (sorted(expected, key=expected.get), "")


@pytest.mark.parametrize(
    ("tokens", "suffix"),
    [
        (["[PAD]", "new york", "日本", "fig", "fig", "\u2028"], ".txt"),
        (["fig", None, "yam", None], ".json"),
        ([None], ".json"),
        (["a\nb", "", " the", "\r"], ".json"),
        (["caf\udcc3", "\udcff"], ".json"),
        (["\ufefffig"], ".json"),
        (["fig 9", "yam 4"], ".json"),
        (['{"a": 0}'], ".json"),
        (["<!DOCTYPE html>"], ".json"),
        (["BZh91AY&SY"], ".json"),
        (["a]", "[b"], ".txt"),
        (["a]\n", "[b"], ".json"),
        (['"added_tokens": [', " "], ".json"),
    ],
)
def test_a_written_vocabulary_reads_back(tmp_path, tokens, suffix):
    with writing(force=False) as outputs:
        write_vocab(Vocab(TokenList(tokens)), tmp_path / "my.table", outputs)
    (path,) = outputs.paths
    assert path == tmp_path / f"my.table.vocab{suffix}"
    assert read(path.read_bytes()).tokens == read(path.read_bytes(), len(tokens)).tokens == tokens
