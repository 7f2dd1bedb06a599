"""What a format cannot store of a table: its dtype, padding ID, tokenizer or metadata."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.table import Table
from embcli.core.wording import counted, listed

# These store what `saved.describe` gives.
_COMPLETE = ("safetensors", "torch")


def blocks_as(table: Table, dtype: str) -> Iterator[NDArray[Any]]:
    """The bytes to write for each block of rows, with a note if the type is not the table's."""
    if dtype != table.dtype:
        note(f"{table.dtype} values are written as {dtype}")
    return (dtypes.encode(block, dtype) for _, block in table.matrix.blocks("writing"))


def require_a_row_for_each_token(table: Table, format_name: str) -> None:
    """For a format that keeps each token with its row."""
    if (extra := len(table.vocab) - table.rows) > 0:
        raise EmbcliError(
            f"{format_name} cannot hold {counted(extra, 'token')} with no row, "
            f"from {quoted(table.vocab.token(table.rows) or '')} (ID {table.rows})",
            f"Use {option('to', 'safetensors')}, or leave them out with {option('rows')} "
            f"0:{table.rows}.",
        )


def metadata_names(table: Table, taken: Sequence[str], path: Path) -> dict[str, str]:
    """Each column of metadata, with the name under which it is written."""
    names = list(table.row_metadata.names) if table.row_metadata else []
    written = {name: name for name in names}
    for name in set(names) & set(taken):
        while written[name] in (*taken, *names):
            written[name] = f"source_{written[name]}"
        note(f"the metadata column {quoted(name)} is written as {quoted(written[name])}", str(path))
    return written


def note_losses(table: Table, format_name: str, path: Path) -> None:
    """Say what will not come back when the file is read, and how to supply it."""
    if table.contents.subwords:
        note("only the words' vectors are written, so unknown words get none", str(path))
    if table.row_metadata and format_name not in ("parquet", "jsonl"):
        columns = listed(list(map(quoted, table.row_metadata.names)))
        note(f"only Parquet and JSON Lines keep metadata, so this file lacks {columns}", str(path))
    if aliases := table.vocab.tokens.alias_count:
        lost = counted(aliases, "other word")
        note(f"each row is written with its first word only, which leaves out {lost}", str(path))
    if table.layer.max_norm is not None:
        note("the rows are written as the layer returns them, shortened to its max_norm", str(path))
    if table.layer.scale_grad_by_freq:
        note("no format records the layer's scale_grad_by_freq", str(path))
    if format_name in _COMPLETE:
        return
    if format_name != "parquet" and table.padding_idx != table.vocab.named_padding_id:
        row = "none" if table.padding_idx is None else table.padding_idx
        note(
            f"{format_name} records no padding ID: read it with {option('padding_idx', row)}",
            str(path),
        )
    if table.vocab.tokenizer:
        note(
            f"{format_name} holds no tokenizer: for {option('text', True)}, pass "
            f"{option('tokenizer')}",
            str(path),
        )
