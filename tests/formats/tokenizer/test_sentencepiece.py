import sys

import numpy as np
import pytest

from embcli import EmbcliError, open_table
from embcli.core.notices import recording
from embcli.formats.tokenizer import sentencepiece
from embcli.storage.blob import MemoryBlob
from tests.formats.damage import cuts_accepted, mutations_refused
from tests.formats.pieces import TEXTS, reference, trained


def vocab_of(data, rows=None):
    return sentencepiece.parse(MemoryBlob(data, "a.model")).vocab_for(rows)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model_type": "bpe", "byte_fallback": True, "vocab_size": 330},
        {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
        {"user_defined_symbols": ["x" * 200], "control_symbols": ["<sep>"]},
    ],
    ids=["unigram", "bytes", "own IDs", "symbols"],
)
def test_against_the_package(write, options):
    data = trained(**options)
    table, expected = open_table(write("a.model", data)), reference(data)
    vocab, ids = table.vocab, range(len(expected))
    assert list(vocab.tokens) == [expected.id_to_piece(index) for index in ids]
    assert vocab.special_ids == {i for i in ids if expected.is_control(i) or expected.is_unknown(i)}
    assert (vocab.unknown_id, vocab.end_id) == (expected.unk_id(), expected.eos_id())
    assert table.padding_idx == options.get("pad_id")
    assert vocab.tokenizer.encode(TEXTS, special=True) == expected.encode(TEXTS)


def test_pieces_need_no_package(monkeypatch):
    data = trained()
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    vocab = vocab_of(data)
    assert vocab.token(1) == "<s>"
    with pytest.raises(EmbcliError, match=r"pip install 'sentencepiece>="):
        vocab.tokenizer.encode(["fig"], special=True)


def test_two_more_rows_than_pieces_is_xlm_roberta(write, tmp_path):
    data = trained()
    pieces = reference(data)
    np.save(tmp_path / "a.npy", np.ones((len(pieces) + 2, 2)))
    with recording() as notices:
        table = open_table(tmp_path / "a.npy", vocab=write("a.model", data))
    assert ["XLM-R" in notice.message for notice in notices] == [True]
    tokens = list(table.vocab.tokens)
    assert tokens[:5] == ["<s>", "<pad>", "</s>", "<unk>", pieces.id_to_piece(3)]
    assert (tokens[-1], table.padding_idx) == ("<mask>", 1)
    (ids,) = table.vocab.tokenizer.encode(["the fig ☃"], special=True)
    spelled = pieces.id_to_piece(pieces.encode("the fig ☃"))
    assert [tokens[index] for index in ids] == ["<s>", *spelled, "</s>"]
    assert ids[-2] == 3


def test_a_model_of_pieces_alone_serves_a_table_that_it_fits(write):
    pieces = [(b"<unk>", 2), (b"<s>", 3), (b"</s>", 3), (b"fig", 1)]
    records = [b"\n%c%s\x18%c" % (len(text), text, kind) for text, kind in pieces]
    path = write("a.model", b"".join(b"\n%c%s" % (len(record), record) for record in records))
    tokens = list(open_table("random:6", vocab=path).vocab.tokens)
    assert tokens == ["<s>", "<pad>", "</s>", "<unk>", "fig", "<mask>"]
    with pytest.raises(EmbcliError, match="cut short"):
        open_table("random:9", vocab=path)


def test_two_added_tokens_do_not_shift_a_model_with_byte_pieces():
    data = trained(model_type="bpe", byte_fallback=True, vocab_size=330)
    assert vocab_of(data, len(reference(data)) + 2).token(0) == "<unk>"


def test_damage_gives_only_errors_of_our_own():
    data = trained(normalization_rule_name="identity")
    assert cuts_accepted(data, "sentencepiece") == []
    assert mutations_refused(data, "sentencepiece") > 100
