"""The older way in to `api.items`, for commands that have no library function yet."""

from collections.abc import Iterator, Sequence

from embcli.api.items.given import Items as Given
from embcli.api.items.given import Written
from embcli.cli.flags.item_flags import ItemArguments as Items
from embcli.cli.flags.item_flags import ItemFlags
from embcli.core.batch import Batch
from embcli.core.table import Table

__all__ = ["ItemFlags", "Items"]


def given(items: Sequence[str] | None, flags: ItemFlags) -> Given:
    return Given.of(Written.of(items), vars(flags))


def reads_stdin(items: Sequence[str] | None) -> bool:
    return given(items, ItemFlags()).come_from_stdin


def check_stdin(source: str, items: Sequence[str] | None, has_default: bool = False) -> None:
    given(items, ItemFlags()).check_available(source, has_default)


def read_batch(table: Table, items: Sequence[str] | None, flags: ItemFlags) -> Batch:
    return given(items, flags).batch(table)


def read_batches(table: Table, items: Sequence[str] | None, flags: ItemFlags) -> Iterator[Batch]:
    return given(items, flags).batches(table)
