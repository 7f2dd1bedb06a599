"""Where torch runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option


def resolve_device(name: str) -> torch.device:
    """The device called `name`, or an error if this machine or this build of torch lacks it."""
    present = ["cpu"]
    if accelerator := torch.accelerator.is_available() and torch.accelerator.current_accelerator():
        present += [accelerator.type]
        present += [
            f"{accelerator.type}:{index}" for index in range(torch.accelerator.device_count())
        ]
    if name not in present:
        raise EmbcliError(
            f"{option('device')} {quoted(name)} is not available here, with torch "
            f"{torch.__version__}",
            f"Choose from: {', '.join(present)}.",
        )
    return torch.device(name)


def memory_bytes() -> int | None:
    """The machine's own memory, or None where the system does not say."""
    try:
        size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return None
    return size if size > 0 else None


def wait_for(device: torch.device) -> None:
    """An accelerator works in the background, so a clock must wait for it."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def to_numpy(tensor: torch.Tensor) -> Values:
    """A copy with the exact values, as float32 or float64."""
    wide = torch.promote_types(tensor.dtype, torch.float32)
    return tensor.detach().to("cpu", wide, copy=True).numpy()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator inside the block, and then give the caller back its own state."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
