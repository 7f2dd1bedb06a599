"""Files that are not what they seem, or do not fit their table."""

import pickle
from collections import Counter, OrderedDict

import numpy as np
import pytest

from tests.support import run
from tests.tiny_models import word_tokenizer


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(
    "value", [{"fig": None}, [1.5], (["fig"], np.ones(2)), OrderedDict(a=[]), Counter(a=1, b=0)]
)
def test_a_pickle_with_no_table_is_named(write, value, protocol):
    run("show-table", write("v.txt", pickle.dumps(value, protocol))).fails("is a Python pickle")


def test_tokens_that_begin_like_a_pickle_are_tokens(write):
    rows = run("show-table", write("v.txt", "cat\ndog\np0\np1\n")).ok().tsv()
    assert [row[1] for row in rows[1:]] == ["cat", "dog", "p0", "p1"]


@pytest.mark.parametrize("is_named", [False, True])
def test_a_header_in_one_column_of_metadata_shifts_no_label(write, is_named):
    vectors = write("tensors.tsv", "1\t2\n3\t4\n")
    metadata = write("metadata.tsv", "word\nfig\nyam\n")
    result = run("show-table", vectors, *(["--vocab", metadata] if is_named else [])).ok()
    assert [row[1] for row in result.tsv()[1:]] == ["fig", "yam"]
    assert "'word', is read as a header" in result.err


def test_a_vec_file_forced_to_be_a_fasttext_model_is_not_called_damaged(write):
    path = write("v.vec", "20 2\n" + "fig 1 2\n" * 20)
    run("lookup", path, "fig", "--source-format", "fasttext-bin").fails("is not a fastText .bin")


def test_the_tokenizer_of_another_vocabulary_is_refused(write):
    vectors = write("v.vec", "3 2\nfig 1 2\nyam 3 4\noat 5 6\n")
    tokenizer = write("tokenizer.json", word_tokenizer(["oat", "fig", "yam"]))
    run("lookup", vectors, "--text", "fig", "--tokenizer", tokenizer).fails("another vocabulary")


def test_a_tokenizer_that_has_two_tokens_at_each_others_ids_is_refused(write):
    words = [f"w{row}" for row in range(20)]
    vectors = write("v.vec", "20 2\n" + "".join(f"{word} 1 2\n" for word in words))
    tokenizer = write("tokenizer.json", word_tokenizer([*words[:18], "w19", "w18"]))
    run("lookup", vectors, "--text", "w19", "--tokenizer", tokenizer).fails("ID 18 is 'w19'")
