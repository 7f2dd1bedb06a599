"""The starting value of a new row."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.commands.edit.plan import RowStart
from embcli.commands.edit.token_tensors import TokenTensor
from embcli.core import dtypes

# Rows that would be equal are moved apart by this share of the tensor's standard deviation.
_NOISE = 0.01
# Spare rows need only differ, so that the audit does not report them as duplicates.
_SPARE_NOISE = 0.001
_MOST_LEAN = 0.1  # the largest move towards a token's other pieces; beyond it, use noise
# A token is rarer than its pieces, so a swap moves its row this far towards the mean row.
_SHRINKAGE = 0.05
# Copies of one row would multiply its probability, and a frozen head could not tell them apart.
_MOST_WITH_ONE_FIRST_PIECE = 4
_SAMPLED_ROWS = 256


class RowMaker:
    """Makes the new rows of one tensor. It is deterministic, so tied copies stay equal."""

    def __init__(
        self, tensor: TokenTensor, is_untied_head: bool, tokens: int, starts: Iterable[RowStart]
    ) -> None:
        self._tensor, self._matrix = tensor, tensor.matrix
        # A model that is about to write a word predicts its first piece. Only an untied head
        # can use that: a tied row is also the input, which stands for the whole word.
        firsts = Counter(each.pieces[:1] for each in starts if each.reason != "swapped")
        rare = (first for first, count in firsts.items() if count <= _MOST_WITH_ONE_FIRST_PIECE)
        self._first_pieces = set(rare if is_untied_head else ())
        self._rows_with_tokens = min(tokens or tensor.rows, tensor.rows)
        self._made: set[bytes] = set()

    def row(self, token_id: int, start: RowStart) -> NDArray[Any]:
        """The stored bits of the row."""
        ids = [piece for piece in start.pieces if piece < self._tensor.rows]
        pieces = self._matrix.rows(np.array(ids, np.int64)).astype(np.float64)
        pieces = pieces[np.isfinite(pieces).all(axis=1)]
        # Head rows that share a first piece are separated by a small step towards their other
        # pieces. Unlike noise, that is meaningful, and the audit still sees the rows as new.
        lean = None
        if start.pieces[:1] in self._first_pieces and len(pieces) > 1:
            lean, pieces = pieces[1:].mean(axis=0) - pieces[0], pieces[:1]
        value = pieces.mean(axis=0) if len(pieces) else self._mean
        if start.reason == "swapped":
            value = value + _SHRINKAGE * (self._mean - value)
        if self._tensor.kind == "bias":
            return self._encode(self._lowest if start.reason == "spare" else value)
        # An added token may copy an old row exactly. On a tie, greedy decoding keeps the old ID.
        may_copy = start.may_copy and start.reason in ("added", "swapped")
        is_exact = len(pieces) > 1 or (len(pieces) == 1 and may_copy)
        if start.reason == "added" and len(pieces) > 1:
            is_exact = len(set(ids)) > 1  # "00" would tie with "0", and so never be chosen.
        least = _SPARE_NOISE if start.reason == "spare" else _NOISE
        noise = 0.0 if is_exact else least
        while True:
            moved = noise and noise * self._direction(
                token_id, lean if noise < _MOST_LEAN else None
            )
            bits = self._encode(value + moved)
            digest = blake2b(bits.tobytes(), digest_size=16).digest()
            is_distinct = digest not in self._made
            if noise and is_distinct:  # Rounding to 16 bits can undo a small move.
                is_distinct = bits.tobytes() != self._encode(value).tobytes()
            if is_distinct or noise > 1:
                self._made.add(digest)
                return bits
            noise = 2 * noise or least

    def _encode(self, value: NDArray[np.float64]) -> NDArray[Any]:
        return dtypes.encode(value, self._tensor.stored.dtype)

    def _direction(self, token_id: int, lean: NDArray[np.float64] | None) -> NDArray[np.float64]:
        if lean is not None:
            return lean
        return self._deviation * np.random.default_rng(token_id).standard_normal(self._tensor.width)

    @cached_property
    def _mean(self) -> NDArray[np.float64]:
        """In a head, the mean row gets the mean logit, and so next to no probability.

        Zeros are not safe: some models' logits all lie far below zero.
        """
        total, count = np.zeros(self._tensor.width), 0
        for first, block in self._matrix.blocks("averaging"):
            block = block[: max(0, self._rows_with_tokens - first)]
            finite = np.isfinite(block).all(axis=1)
            total += (block if finite.all() else block[finite]).sum(axis=0, dtype=np.float64)
            count += int(finite.sum())
        return total / max(count, 1)

    @cached_property
    def _lowest(self) -> NDArray[np.float64]:
        values = self._matrix.read(0, self._rows_with_tokens)
        finite = values[np.isfinite(values)]
        return np.array([finite.min() if len(finite) else 0.0], np.float64)

    @cached_property
    def _deviation(self) -> float:
        ids = np.unique(np.linspace(0, self._rows_with_tokens - 1, _SAMPLED_ROWS).astype(np.int64))
        rows = self._matrix.rows(ids).astype(np.float64)
        rows = rows[np.isfinite(rows).all(axis=1)]
        return (float(rows.std(axis=0).mean()) if len(rows) else 0.0) or 1.0
