"""Write a table as Parquet: the columns `id`, `token` and `vector`, and then its metadata."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.escapes import has_raw_bytes, to_bytes
from embcli.core.notices import note
from embcli.core.table import Table
from embcli.formats.frames.arrow_types import from_numpy
from embcli.formats.frames.frame_reading import PADDING_KEY, ROWS_KEY, SPELLING_KEY
from embcli.formats.losses import blocks_as, metadata_names, require_a_row_for_each_token
from embcli.storage.outputs import Outputs

# A lookup reads the footer and one row group. Smaller groups make the footer larger, so groups
# are of the smallest size until that would give more than this many.
_USUAL_MOST_GROUPS = 2048
_FEWEST_GROUP_BYTES, _MOST_GROUP_BYTES = 1 << 20, 32 << 20
_OWN_COLUMNS = ("id", "token", "vector")


def write(table: Table, path: Path, outputs: Outputs) -> None:
    dtype = "float16" if table.dtype == "float16" else dtypes.value_type(table.dtype).name
    token_type = _token_type(table, path)
    require_a_row_for_each_token(table, "parquet")
    written_names = metadata_names(table, _OWN_COLUMNS, path)

    def rows_from(start: int, values: NDArray[Any]) -> Any:
        ids = np.arange(start, start + len(values))
        columns = {"id": from_numpy(ids)}
        if token_type is not None:
            tokens = table.vocab.tokens.at(range(start, start + len(values)))
            stored = [None if token is None else to_bytes(token) for token in tokens]
            columns["token"] = pa.array(stored, token_type)
        columns["vector"] = pa.FixedSizeListArray.from_arrays(from_numpy(values.ravel()), table.dim)
        for name, written_name in written_names.items():
            columns[written_name] = table.row_metadata and table.row_metadata.read(name, ids)
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    schema = rows_from(0, np.empty((0, table.dim), dtype)).schema.with_metadata(_own_keys(table))
    group_rows = _group_rows(table.rows, table.dim * np.dtype(dtype).itemsize)
    with pq.ParquetWriter(
        outputs.create(path),
        schema,
        use_dictionary=list(written_names.values()),
        write_statistics=["id"],
        write_page_checksum=True,
    ) as writer:
        start, group = 0, list[NDArray[Any]]()
        for block in blocks_as(table, dtype):
            group.append(block)
            rows = sum(map(len, group))
            if rows + len(block) > group_rows or start + rows == table.rows:
                writer.write_table(rows_from(start, np.concatenate(group)), group_rows)
                start, group = start + rows, []


def _group_rows(rows: int, row_bytes: int) -> int:
    wanted_bytes = max(_FEWEST_GROUP_BYTES, rows * row_bytes // _USUAL_MOST_GROUPS)
    return -(-min(wanted_bytes, _MOST_GROUP_BYTES) // max(1, row_bytes))


def _token_type(table: Table, path: Path) -> Any:
    """Text, unless a token is not UTF-8. None for a table with no tokens."""
    if not len(table.vocab):
        return None
    if not any(map(has_raw_bytes, filter(None, table.vocab.tokens))):
        return pa.string()
    note("some tokens are not UTF-8, so the column `token` holds bytes", str(path))
    return pa.binary()


def _own_keys(table: Table) -> dict[bytes, str]:
    return {
        ROWS_KEY: str(table.rows),
        PADDING_KEY: "none" if table.padding_idx is None else str(table.padding_idx),
        SPELLING_KEY: table.vocab.spelling,
    }
