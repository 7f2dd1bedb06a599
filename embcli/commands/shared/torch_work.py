"""What the functions that run torch share. They check their input before that slow import."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import Advance, progress
from embcli.core.options import seed_or_default
from embcli.core.table import Table

if TYPE_CHECKING:
    import torch


def running_torch() -> AbstractContextManager[Advance]:
    """Import torch inside this block, so that a terminal shows why the command is waiting."""
    return progress("running torch", None, unit="")


def start_torch(device: str) -> "torch.device":
    """Import torch, and return the device of that name."""
    with running_torch():
        from embcli.nn.devices import resolve_device

        return resolve_device(device)


def layer_seed(table: Table, options: Mapping[str, Any]) -> int:
    """The seed for the layers above a table: the one given, or else that of a random table."""
    seed = options.get("seed")
    return checked_seed(table.origin.seed if seed is None else seed)


def checked_seed(seed: int | None) -> int:
    if seed is not None and not 0 <= seed < 1 << 64:
        raise EmbcliError(
            f"{option('seed', seed)} is out of range", "Use a seed from 0 to 2^64 - 1."
        )
    return int(seed_or_default(seed))
