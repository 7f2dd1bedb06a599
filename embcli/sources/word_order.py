"""Words that do not line up with their rows: a table on its side, or a list that starts late."""

import re
from dataclasses import replace

import numpy as np

from embcli.core import dtypes, limits
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.tokens import SelectedTokens
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.sources.memory.arrays import MemoryMatrix

_MOST_RESERVED = 32
# What people call a row that stands for no word.
_PLACEHOLDER = (
    r"(?i)[<\[{(].*[>\]})]|[^a-z0-9]*(?:xx|pad\w*_)?(?:pad(?:ding)?|unk(?:nown)?|oov|nil|null|none"
    r"|nan|n/a|blank|empty|mask|zero|dummy|reserved|eos|bos|sos|0+|-1)(?:[_ -]?(?:tok\w*|word|idx?"
    r"|index|sym\w*))?[^a-z0-9]*|([_@#$*])\1*[^_@#$*]+\1+"
)


def is_ordinary_token(vocab: Vocab, row: int) -> bool:
    """Whether that ID stands for text, unlike <pad>, PAD or a special token."""
    token = vocab.token(row)
    is_special = row in vocab.special_ids or row in (vocab.end_id, vocab.declared_unknown_id)
    if not token or is_special or not vocab.readable(token, row).strip():
        return False
    return not re.fullmatch(_PLACEHOLDER, token[:100])


def misfit_advice(table: Table) -> str | None:
    """The option that would line the words up with the rows, where the evidence points to one."""
    vocab, spare = table.vocab, table.rows - len(table.vocab)
    if spare and len(vocab) == table.dim:
        return (
            f"The table has a column for each token, so it may be on its side: pass "
            f"{option('transpose', True)}."
        )
    if vocab.tokenizer or not 0 < spare <= _MOST_RESERVED or not is_ordinary_token(vocab, 0):
        return None
    rows = table.matrix.rows(np.append(np.arange(spare), table.rows - 1))
    is_zero = np.count_nonzero(rows, axis=1) == 0
    if (np.any(is_zero[:-1]) and not is_zero[-1]) or table.padding_idx in range(spare):
        return (
            f"The list may leave out {counted(spare, 'reserved row')} at the start, where a word "
            f"now lies on the padding row: pass {option('first_id', spare)}."
        )
    return None


def starting_at(vocab: Vocab, first_id: int, rows: int | None) -> Vocab:
    """The same tokens, renumbered so that the lowest ID is `first_id`."""
    given = option("first_id", first_id)
    if vocab.tokenizer:
        raise EmbcliError(
            f"{given} does not apply to a tokenizer, which has its own IDs", "Leave it out."
        )
    lowest = next((row for row, token in enumerate(vocab) if token is not None), None)
    if lowest is None:
        raise EmbcliError(
            f"{given} has no tokens to number", f"Supply them with {option('vocab', 'FILE')}."
        )
    shift, size = first_id - lowest, len(vocab) - lowest + first_id
    limits.TOKEN_ID.check(size, given, "Use a smaller number.")
    if rows is not None and size > rows:
        raise EmbcliError(
            f"{given} puts the last token at ID {size - 1}, and the table ends at ID {rows - 1}",
            "Give the number of rows that come before the first token.",
        )

    def moved(row: int | None) -> int | None:
        return None if row is None else row + shift

    return replace(
        vocab,
        tokens=SelectedTokens(vocab.tokens, np.maximum(np.arange(size) - shift, -1)),
        special_ids=frozenset(row + shift for row in vocab.special_ids),
        literal_ids=frozenset(row + shift for row in vocab.literal_ids),
        end_id=moved(vocab.end_id),
        declared_padding_id=moved(vocab.declared_padding_id),
        declared_unknown_id=moved(vocab.declared_unknown_id),
    )


class TransposedMatrix(Matrix):
    """Each row is a column of the stored matrix, so any read is a pass over all of it."""

    def __init__(self, stored: Matrix) -> None:
        self._stored, self.shape, self.dtype = stored, stored.shape[::-1], stored.dtype
        self._whole: Matrix | None = None

    def rows(self, ids: Ids) -> Values:
        if self._whole:
            return self._whole.rows(ids)
        values = np.empty((len(ids), self.shape[1]), dtypes.value_type(self.dtype))
        for start, block in self._stored.blocks("transposing"):
            values[:, start : start + len(block)] = block[:, ids].T
        return values

    def for_scanning(self) -> Matrix:
        if self._whole is None:
            values = self.read(0, self.shape[0])
            self._whole = MemoryMatrix(values, values.dtype.name)
            self._whole.dtype = self.dtype
        return self._whole
