"""Pipelines that spaCy wrote, against the vectors that it gives for each word."""

import json
import time

import numpy as np
import pytest
import spacy
from spacy.strings import hash_string
from spacy.vectors import Vectors

import embcli
from embcli.formats.spacy import words as spacy_words
from tests.formats.frameworks.files import spacy_vocab
from tests.support import run, same_bits
from tests.tiny_models import values

# Out of alphabetical order, and with two of spaCy's symbols.
WORDS = ["yam", "agent", "猫", "New York", "fig", "X", "a-word-of-many-bytes", "oat"]
TABLE = values(len(WORDS), 4)


@pytest.fixture(scope="module")
def pruned(tmp_path_factory):
    """A pipeline in which the last three words share the rows of the first five."""
    nlp = spacy.Language(spacy_vocab(TABLE, WORDS))
    nlp.vocab.prune_vectors(5)
    nlp.to_disk(folder := tmp_path_factory.mktemp("pipeline"))
    return folder, nlp.vocab


@pytest.fixture
def folder(tmp_path):
    spacy_vocab(TABLE, WORDS).to_disk(tmp_path / "vocab")
    return tmp_path / "vocab"


@pytest.mark.parametrize("part", ["", "vocab", "vocab/vectors", "vocab/key2row"])
def test_each_word_has_the_vector_that_spacy_gives_it(pruned, part):
    table = embcli.open_table(pruned[0] / part)
    assert list(table.vocab.tokens) == WORDS[:5]
    assert same_bits(table.lookup(WORDS), [pruned[1].get_vector(word) for word in WORDS])
    assert "lemon" not in table


def test_strings_json_as_a_vocabulary_is_in_the_order_of_the_rows(folder, tmp_path):
    np.save(tmp_path / "copy.npy", TABLE)
    for source in (folder / "vectors", tmp_path / "copy.npy"):
        rows = run("show-table", source, "--vocab", folder / "strings.json").tsv()
        assert [row[1] for row in rows[1:]] == WORDS


def test_a_lookup_says_why_a_word_is_shown_as_another(pruned):
    assert "share a row" in run("lookup", pruned[0], "oat").ok().err
    assert "share a row" not in run("lookup", pruned[0], "yam").ok().err


def test_a_string_that_is_not_unicode_does_no_harm(folder):
    (folder / "strings.json").write_text(json.dumps(["\ud800", *WORDS]))
    assert list(embcli.open_table(folder).vocab.tokens) == WORDS


def test_converting_says_that_words_which_share_a_row_are_left_out(pruned, tmp_path):
    result = run("convert", pruned[0], "-o", tmp_path / "t.safetensors").ok()
    assert "leaves out 3 other words" in result.err


def test_keys_are_those_of_spacy():
    assert dict(enumerate(spacy_words.SYMBOLS)) == {v: k for k, v in spacy.symbols.IDS.items()}
    words = ["é猫abcdefghijklmnopqrstuvw"[-length:] for length in range(1, 26)] + WORDS
    keys = spacy_words.hashes([word.encode() for word in words])
    assert keys.tolist() == list(map(hash_string, words))


def test_unused_rows_and_keys_with_no_word_have_no_token(folder):
    vocab = spacy_vocab(TABLE, WORDS[:3])
    vocab.vectors.add("never interned", row=4)
    vocab.to_disk(folder)
    result = run("show-table", folder)
    assert [row[1] for row in result.tsv()[1:]] == WORDS[:3] + [""] * 5
    assert "no word for 1 key" in result.err


def test_a_large_vocabulary_is_indexed_once_and_again_when_it_changes(tmp_path, cache_dir):
    words = [f"word{number}" for number in range(70_000)]
    spacy_vocab(np.arange(70_000, dtype="f")[:, None], words).to_disk(folder := tmp_path / "vocab")
    time.sleep(0.05)  # A file that changed this very moment is not cached.
    for _ in range(2):
        assert embcli.open_table(folder).lookup(["word69999", "word7"]).tolist() == [[69999], [7]]
    assert len(list(cache_dir.glob("spacy-words*"))) == 1
    (folder / "strings.json").write_text(json.dumps(words[8:]))
    run("lookup", folder, "word7").fails("no word for 8 keys")


def test_floret_vectors_are_refused_with_an_export_that_works(tmp_path, monkeypatch):
    nlp = spacy.Language()
    nlp.vocab.vectors = Vectors(data=TABLE, mode="floret", minn=2, maxn=3, hash_count=2)
    nlp.to_disk(tmp_path / "floret")
    advice = run("lookup", tmp_path / "floret", 0).fails("floret vectors").err
    monkeypatch.chdir(tmp_path)
    exec(advice[advice.index("numpy.savez") :], {"numpy": np, "nlp": nlp, "words": ["fig", "oat"]})
    assert same_bits(embcli.open_table("words.npz").lookup("oat"), nlp.vocab.get_vector("oat"))


def test_a_pipeline_with_no_vectors(tmp_path):
    spacy.Language().to_disk(tmp_path)
    run("lookup", tmp_path, 0).fails("has no word vectors")


def test_files_that_do_not_belong_together(folder):
    keys = (folder / "key2row").read_bytes()
    for size in range(len(keys)):
        (folder / "key2row").write_bytes(keys[:size])
        run("lookup", folder, 0).fails("not spaCy's map of keys")
    (folder / "key2row").write_bytes(keys)
    with (folder / "vectors").open("wb") as file:
        np.save(file, TABLE[:4])
    run("lookup", folder, 0).fails("refers to row 7", "4 rows")
    (folder / "strings.json").unlink()
    run("lookup", folder, 0).fails("has no strings.json beside it")
