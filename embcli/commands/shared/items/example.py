"""The items of a demonstration, which makes up a few when it is given none."""

import os
import re
import stat
import sys
from collections.abc import Callable

from embcli.commands.shared.items.given import Items
from embcli.commands.shared.opening import is_stdin
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError
from embcli.core.notices import note
from embcli.core.table import Table

_EVERYDAY_WORDS = ("the", "cat", "sat", "dog", "ran")
_ROWS_SEARCHED = 3000


def batch_or_example(
    given: Items, table: Table, source: object, example: Callable[[Table], list[list[int]]]
) -> Batch:
    if given.are_absent:
        given.reject_options()
        if given.come_from_stdin and not is_stdin(source) and _stdin_may_hold_items():
            note("standard input was not read, and this batch is made up. Add - to read it")
        return Batch.of(example(table))
    batch = given.batch(table)
    batch.require_rows("nn.Embedding")
    if not len(batch.ids):
        raise EmbcliError("the batch is empty", "Give some items, or none at all for an example.")
    return batch


def _stdin_may_hold_items() -> bool:
    """True for a pipe, or a file that is not empty. It reads nothing, so it never waits."""
    try:
        status = os.fstat(sys.stdin.fileno())
    except (AttributeError, OSError, ValueError):
        return False
    return stat.S_ISFIFO(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size > 0)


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
