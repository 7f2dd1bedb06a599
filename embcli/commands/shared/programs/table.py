"""Decide how a printed program gets its table, and read the rows that it has to contain."""

from pathlib import Path

import numpy as np

from embcli.analysis.rows_in_use import rows_in_use
from embcli.commands.shared.programs.start import Drawn, InFile, Inlined, ProgramStart, Weights
from embcli.core import dtypes
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids
from embcli.core.limits import Limit
from embcli.core.messages import option
from embcli.core.table import Table

_INLINED_VALUES = Limit("the numbers written into a program", 1 << 20, "values")
# A table of at most this many values is written out whole.
_SMALL_TABLE = 256
_TORCH_FLOATS = ("float16", "bfloat16", "float32", "float64")


def program_start(source: object, table: Table, batch: Batch) -> tuple[ProgramStart, Ids]:
    """How the program starts, and the ID that it uses for each item of the batch."""
    ids, has_no_row = batch.ids.copy(), batch.ids == NO_ROW
    extra = np.empty((0, table.dim), dtypes.value_type(table.dtype))
    if has_no_row.any():
        used = rows_in_use(table, batch)
        extra = used.weight[len(used.ids) :]
        ids[has_no_row] = table.rows + used.places[has_no_row] - len(used.ids)
    # A Table that was passed in may have been cut or changed since its source was opened.
    weights = (
        None
        if isinstance(source, Table) and not source.opened_with
        else _reproducible_weights(table)
    )
    return ProgramStart(table, weights or _inlined(table, batch.ids[~has_no_row]), extra), ids


def _reproducible_weights(table: Table) -> Weights | None:
    """How a short program can generate or load the whole table, or None if it cannot."""
    if table.is_fresh:
        return Drawn(table.source.options.init or "normal") if table.source else None
    name = str(table.origin.tensor)
    tensor = table.contents.tensors.get(name)
    if tensor is None or tensor.shape != table.shape or tensor.dtype not in _TORCH_FLOATS:
        return None
    location = tensor.location
    if location is None:
        return None
    if location.file.startswith("hf:"):
        return _on_the_hub(location.file, name, tensor.dtype)
    path = Path(location.file)
    return InFile(str(path.absolute()), name, tensor.dtype) if _is_loadable(path) else None


def _on_the_hub(file: str, tensor: str, dtype: str) -> InFile | None:
    from embcli.sources.hub.repository import Address

    repository, path, revision = Address.parse(file)
    is_safetensors = path.endswith(".safetensors")
    return InFile(path, tensor, dtype, repository, revision) if is_safetensors else None


def _is_loadable(path: Path) -> bool:
    """False for a member of an archive, or a file that is not what its suffix says."""
    if path.suffix not in (".safetensors", ".npy") or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(9)
    return start.startswith(b"\x93NUMPY") if path.suffix == ".npy" else start.endswith(b"{")


def _inlined(table: Table, wanted: Ids) -> Inlined:
    ids = np.arange(table.rows) if table.rows * table.dim <= _SMALL_TABLE else np.unique(wanted)
    _INLINED_VALUES.check(
        len(ids) * table.dim,
        f"{option('code', True)} for {len(ids):,} rows of {table.origin.source}",
        "Choose fewer rows, or convert the table to safetensors, which the program can load.",
    )
    return Inlined(ids, table.stored.rows(ids))
