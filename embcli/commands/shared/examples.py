"""A few ordinary rows, for commands that are given no items."""

import re

from embcli.core.table import Table

_EVERYDAY_WORDS = ("the", "cat", "sat", "dog", "ran")
_ROWS_SEARCHED = 3000


def example_ids(table: Table, count: int) -> list[int]:
    """The IDs of everyday words, or else of the first ordinary tokens. IDs may repeat."""
    vocab = table.vocab
    prefix = "" if vocab.spelling == "plain" else " "
    words = [ids[0] for ids in vocab.match([prefix + word for word in _EVERYDAY_WORDS]) if ids]
    first = range(min(table.rows, _ROWS_SEARCHED))
    ordinary = [
        row
        for row, token in zip(first, vocab.tokens.at(first), strict=True)
        if row not in vocab.special_ids and not re.fullmatch(r"<.*>|\[.*\]|\W*", token or "")
    ]
    candidates = dict.fromkeys([*words, *ordinary, *first])
    usable = [row for row in candidates if row < table.rows and row != table.padding_idx] or [0]
    return [usable[place % len(usable)] for place in range(count)]
