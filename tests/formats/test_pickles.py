"""Tables and vocabularies that pickle, numpy and torch saved as Python objects."""

import os
import pickle
from collections import OrderedDict, defaultdict

import numpy as np
import pandas as pd
import pytest
import torch

import embcli
from tests.formats import damage
from tests.support import imported_by, run, same_bits
from tests.tiny_models import values

WORDS, VALUES = ["the", "weight", "王", "007"], values(4, 3)
BY_WORD = dict(zip(WORDS, VALUES, strict=True))
IDS = {word: number for number, word in enumerate(WORDS)}


def assert_is_the_table(path, expected=VALUES, **options):
    table = embcli.open_table(path, **options)
    assert list(table.vocab.tokens) == WORDS
    assert same_bits(table.lookup(WORDS), expected)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize(
    "value",
    [
        BY_WORD,
        OrderedDict(BY_WORD),
        {np.str_(word): vector[None].astype(">f8") for word, vector in BY_WORD.items()},
        {word: vector.tolist() for word, vector in BY_WORD.items()},
        {word: list(vector) for word, vector in BY_WORD.items()},
        {"embeddings": VALUES, "word2idx": IDS},
        (WORDS, VALUES),
    ],
)
def test_words_with_their_vectors(write, value, protocol):
    assert_is_the_table(write("v.pkl", pickle.dumps(value, protocol)))


def test_the_dictionary_as_numpy_and_torch_save_it(tmp_path):
    np.save(tmp_path / "v.npy", BY_WORD)
    assert_is_the_table(tmp_path / "v.npy")
    assert "torch" not in imported_by("lookup", tmp_path / "v.npy", "the")
    narrow = torch.from_numpy(VALUES).bfloat16()
    torch.save(dict(zip(WORDS, narrow, strict=True)), tmp_path / "v.pt")
    assert_is_the_table(tmp_path / "v.pt", narrow.float())
    torch.save(torch.nn.LayerNorm(3).state_dict(), tmp_path / "norm.pt")
    assert list(embcli.open_source(tmp_path / "norm.pt").tensors) == ["weight", "bias"]


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize(
    "value",
    [
        WORDS,
        dict(reversed(IDS.items())),
        defaultdict(int, IDS),
        dict(enumerate(WORDS)),
        {word: np.int64(number) for word, number in IDS.items()},
    ],
)
def test_a_vocabulary(write, value, protocol):
    assert_is_the_table(VALUES, vocab=write("vocab.pkl", pickle.dumps(value, protocol)))


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_what_is_no_plain_table_is_refused_and_nothing_is_run(write, tmp_path):
    for value, cause in [
        (MakesFolder(tmp_path / "made"), "is a Python pickle"),
        (pd.DataFrame(VALUES, WORDS), "is a Python pickle"),
        ({"words": WORDS, "vectors": VALUES.tolist()}, "is a Python pickle"),
        ({"the": torch.ones(3)}, "without torch.save"),
        (BY_WORD | {"odd": np.ones(2)}, "'odd' has 2 values"),
        ({"a": 0, "b": 0}, "both have ID 0"),
    ]:
        run("show-table", write("v.pkl", pickle.dumps(value))).fails(cause)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("value", [BY_WORD, {w: np.int64(n) for w, n in IDS.items()}])
def test_damage_gives_only_errors_of_our_own(value):
    assert damage.mutations_refused(pickle.dumps(value, 4), "pickle") > 20


class TestWordsInACheckpoint:
    @staticmethod
    def saved(folder, rows, **others):
        state = {"embed.weight": torch.from_numpy(values(rows, 8))}
        torch.save({"model": state, **others}, folder / "model.pt")
        return folder / "model.pt"

    @pytest.mark.parametrize("rows", [6, 8])
    def test_they_keep_their_own_ids(self, tmp_path, rows):
        ids = {word: number + 2 for word, number in IDS.items()}
        settings = {"tokenizer": {"max_length": 5}, "word_counts": IDS, "tag2idx": {"N": 0}}
        reverse = {number: word for word, number in ids.items()} | {0: "<pad>"}
        path = self.saved(tmp_path, rows, word2idx=ids, idx2word=reverse, **settings)
        assert embcli.lookup(path, [*WORDS, "<pad>"]).ids == [[2, 3, 4, 5, 0]]

    def test_a_word_with_no_row_is_found_by_check(self, tmp_path):
        path = self.saved(tmp_path, 4, word2idx={word: n + 1 for word, n in IDS.items()})
        assert "007" in run("check", path).out
        assert embcli.check(path).errors == 1

    def test_two_words_with_one_id(self, tmp_path):
        path = self.saved(tmp_path, 4, word2idx=IDS | {"<unk>": 3})
        with pytest.warns(embcli.EmbcliWarning, match="'007' and '<unk>' both have ID 3"):
            assert embcli.lookup(path, ["<unk>", "007"]).ids == [[3, 3]]

    def test_the_words_of_another_table_are_not_used(self, tmp_path):
        path = self.saved(tmp_path, 5, tgt_vocab=IDS, out={"fc.weight": torch.ones(4, 8)})
        assert len(embcli.open_table(path).vocab) == 0
