"""Tell what kind of object was passed as a source."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.table import Table
from embcli.core.wording import shape_text
from embcli.sources.memory import arrays

_WEIGHT = "weight"


def read_object(source: Any) -> tuple[str, Contents]:
    """A name for messages, and what the object holds."""
    # A caller with a tensor has imported torch already, so never import it just to check.
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.nn.Module):
        from embcli.sources.memory.modules import read_module

        name = f"the {type(source).__name__}"
        return name, read_module(source, name)
    if torch and isinstance(source, torch.Tensor):
        return _one_matrix("the tensor", arrays.of_tensor(source, "the tensor"))
    if isinstance(source, np.ndarray):
        return _one_matrix("the array", arrays.of_array(source, "the array"))
    kind = type(source).__name__
    raise EmbcliError(
        f"{'an' if kind[0] in 'AEIOaeio' else 'a'} {kind} is not a source",
        "Pass a name, a path, a Table, a numpy array, a tensor or an nn.Module.",
    )


def read_table(table: Table) -> Contents:
    """A table that no longer stands for its whole source, such as a selection of rows."""
    stored_bytes = table.rows * table.dim * table.matrix.read(0, 0).itemsize
    return Contents(
        "memory",
        {_WEIGHT: replace(StoredTensor.of(table.stored, stored_bytes), layer=table.layer)},
        lambda rows: table.vocab,
        _WEIGHT,
        table.padding,
        subwords=table.contents.subwords,
        row_metadata=table.row_metadata,
    )


def _one_matrix(name: str, tensor: StoredTensor) -> tuple[str, Contents]:
    if len(tensor.shape) != 2:
        raise EmbcliError(
            f"{name} has the shape {shape_text(tensor.shape)}, and a table is [rows, dim]",
            "Pass the weights as the source, and any IDs as the items.",
        )
    return name, Contents("memory", {_WEIGHT: tensor}, token_tensor=_WEIGHT)
