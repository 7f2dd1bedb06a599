"""Inspect embedding tables.

>>> import embcli
>>> table = embcli.open_table("random:4", dim=5, padding_idx=0)
>>> table.lookup([[0, 1, 2]]).shape
(1, 3, 5)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from embcli.core.errors import EmbcliError
    from embcli.core.notices import EmbcliWarning
    from embcli.core.table import Table
    from embcli.sources.opening import open_table

__version__ = "0.1.0"
__all__ = ["EmbcliError", "EmbcliWarning", "Table", "open_table"]

_HOMES = {
    "EmbcliError": "embcli.core.errors",
    "EmbcliWarning": "embcli.core.notices",
    "Table": "embcli.core.table",
    "open_table": "embcli.sources.opening",
}


def __getattr__(name: str) -> object:
    # Lazy, so that the command can configure numpy before it loads.
    if name not in _HOMES:
        raise AttributeError(f"module 'embcli' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
