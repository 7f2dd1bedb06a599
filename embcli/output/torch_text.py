"""`--format torch`: the vectors as a tensor, printed by torch itself."""

import numpy as np
import torch
from torch.nn import functional

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.output.report import RowStream


def tensor_text(stream: RowStream, precision: int, full: bool) -> str:
    shape = stream.array_shape
    if shape is None or stream.tensor is None:
        raise EmbcliError("these rows are not a tensor", f"Use {option('format')} tsv or json.")
    limits.TORCH_VALUES.check(int(np.prod(shape)), "the tensor", "Choose fewer rows.")
    blocks = [grid.vectors for grid in stream.grids if grid.vectors is not None]
    if not blocks:
        raise EmbcliError(f"{option('fields')} left the vectors out", "Add vector to the fields.")
    dtype, last_step = stream.tensor
    rows = torch.from_numpy(np.concatenate(blocks)).to(getattr(torch, dtype))
    tensor = _through(last_step, torch.nn.Parameter(rows), shape)
    torch.set_printoptions(precision=precision, profile="full" if full else "default")
    try:
        return f"{tensor!r}\n"
    finally:
        torch.set_printoptions(profile="default")


def _through(step: str, rows: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """The same values after a step that changes none. torch prints its name as the `grad_fn`."""
    places = torch.arange(len(rows))
    if step == "embedding":
        return functional.embedding(places.reshape(shape[:-1]), rows)
    if step == "embedding_bag":
        pooled = functional.embedding_bag(places[:, None], rows, mode="sum")
        return pooled if pooled.shape == shape else pooled.reshape(shape)
    if step == "slice":
        return functional.pad(rows.reshape(shape), (0, 1))[..., :-1]
    return rows.reshape(shape)[..., torch.arange(shape[-1])] if step == "index" else rows
