"""Where torch runs."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option

# torch initialises layers from one global random generator, which all threads share.
_GENERATOR_LOCK = threading.RLock()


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
    """Run the block as if after `torch.manual_seed(seed)`, then restore the caller's state."""
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        # The same seed gives other numbers in another type.
        callers_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(callers_dtype)


@contextmanager
def default_modes() -> Iterator[None]:
    """Suspend the caller's `no_grad`, `inference_mode`, `autocast` and default device."""
    # In torch 2.6, `get_default_device` does not see a `with torch.device(...)` block.
    on_cpu = nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        on_cpu,
    ):
        yield
