"""The items of a demonstration, which makes up its own when it is given none."""

import os
import stat
import sys
from collections.abc import Callable

from embcli.commands.shared.items.given import Items
from embcli.commands.shared.opening import is_stdin
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError
from embcli.core.notices import note
from embcli.core.table import Table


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
