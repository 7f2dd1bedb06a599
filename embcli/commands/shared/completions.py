"""The values that an option can take, for Tab to offer."""

from contextlib import suppress
from pathlib import Path

from embcli.core.errors import EmbcliError
from embcli.core.notices import Silence, listening
from embcli.core.options import OpenOptions
from embcli.formats import registry
from embcli.sources.models.layouts import ROLES
from embcli.sources.source import Source

# The tensors of these are listed in a header. Any other file might have to be read whole.
_QUICK_TO_OPEN = (".safetensors", ".gguf", ".pt", ".pth", ".ckpt", ".npz")


def values_of(option: str, source: str | None) -> list[str]:
    if option == "tensor":
        return _tensors(source)
    return registry.names(writable=option == "to").split(", ")


def _tensors(source: str | None) -> list[str]:
    """The roles, and the names of the tables in a local model."""
    names: list[str] = [*ROLES]
    with suppress(EmbcliError, OSError), listening(Silence()):
        path = Path(source or "").expanduser()
        if source and (path.is_dir() or (path.is_file() and path.suffix in _QUICK_TO_OPEN)):
            tables = Source.open(str(path), OpenOptions()).tables
            names += [name for name in tables if name.isprintable()]
    return names
