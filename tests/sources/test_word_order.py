"""Words that do not line up with their rows, and the options that line them up."""

import json

import numpy as np
import pytest

import embcli
from tests.commands.check.support import faults, report_of
from tests.support import TINY, run, save_table

WORDS = ["the", *(f"word{row}" for row in range(1, 30))]
VALUES = np.random.default_rng(0).normal(size=(30, 8)).astype(np.float32)


@pytest.fixture
def arguments(tmp_path, write):
    def save(values):
        np.save(tmp_path / "table.npy", values)
        return [tmp_path / "table.npy", "--vocab", write("words.txt", "\n".join(WORDS))]

    return save


def test_a_table_on_its_side(arguments):
    given = arguments(VALUES.T.copy())
    assert "--transpose" in run("info", *given).err
    assert "--transpose" in report_of(*given)["findings"][0]["advice"]
    assert report_of(*given, "--transpose")["findings"] == []
    table = embcli.open_table(given[0], vocab=given[2], transpose=True)
    assert (table.lookup(["word20", "the"]) == VALUES[[20, 0]]).all()
    assert (table.matrix.to_array() == VALUES).all()


def test_a_list_that_leaves_out_reserved_rows(arguments):
    given = arguments(np.vstack([np.zeros(8), np.ones(8), VALUES]).astype(np.float32))
    assert "--first-id 2" in run("info", *given).err
    assert "--first-id 2" in report_of(*given)["findings"][0]["advice"]
    assert faults(*given, "--first-id", 2, "--padding-idx", 0) == {}
    table = embcli.open_table(given[0], vocab=given[2], first_id=2)
    assert (table.lookup(WORDS) == VALUES).all()
    assert list(table.vocab) == [None, None, *WORDS]
    run("info", *given, "--first-id", 3).fails("last token at ID 32")


def test_spare_rows_at_the_end_are_no_evidence(arguments):
    result = run("check", *arguments(np.vstack([VALUES, np.zeros((2, 8), np.float32)])))
    assert "--first-id" not in result.out + result.err


def test_options_that_cannot_apply(write):
    words = write("vocab.json", json.dumps({"a": 1, "b": 2}))
    assert list(embcli.open_table(words, first_id=1).vocab) == [None, "a", "b"]
    run("info", words, "--transpose").fails("--transpose can have no effect")
    run("info", write("v.txt", "a 1 2 3\nb 4 5 6\n"), "--transpose").fails("a token for each row")
    run("info", TINY, "--first-id", -1).fails("--first-id")


@pytest.mark.parametrize(
    ("token", "is_word"),
    [("the", True), ("можна", True), (",", True), ("paddle", True)]
    + [(each, False) for each in ("<pad>", "PAD", "_PAD_", "@@PADDING@@", "xxpad", "[EOS]", "0")],
)
def test_a_word_on_the_padding_row(tmp_path, token, is_word):
    path = save_table(tmp_path / "table", VALUES, [token, *WORDS[1:]], padding_idx=0)
    assert [each["code"] for each in faults(path).values()] == ["padding-is-word"] * is_word


def test_advice_for_documents_is_not_about_training(write):
    rows = [*VALUES.tolist(), VALUES[0].tolist(), [0] * 8]
    lines = (json.dumps({"id": f"doc{n}", "embedding": row}) + "\n" for n, row in enumerate(rows))
    said = run("check", write("export.jsonl", "".join(lines))).out
    assert ("duplicate-rows" in said, "zero-rows" in said) == (True, True)
    assert not [word for word in ("train", "token", "tied") if word in said.lower()]


def test_a_state_dict_shows_its_padding_row_only_by_its_zeros(tmp_path):
    import torch

    layer = torch.nn.Embedding(len(WORDS), 8, padding_idx=0)
    words = {word: row for row, word in enumerate(WORDS)}
    torch.save({"model": {"emb.weight": layer.weight.data}, "word2idx": words}, tmp_path / "a.pt")
    assert faults(tmp_path / "a.pt")["padding-is-word", "model.emb.weight"]["ids"] == [0]


def test_a_zero_row_before_the_first_word_is_no_fault(tmp_path, write):
    np.save(tmp_path / "a.npy", np.vstack([0 * VALUES[:1], VALUES]))
    words = write("words.txt", "\n".join(WORDS))
    assert faults(tmp_path / "a.npy", "--vocab", words, "--first-id", 1) == {}
