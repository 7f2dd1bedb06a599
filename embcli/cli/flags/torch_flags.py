"""What the commands that run torch share."""

from contextlib import AbstractContextManager
from typing import Annotated

from embcli.cli.flags.declare import value
from embcli.core.notices import Advance, progress

Device = Annotated[str, value("--device", "NAME", "Where torch runs, such as cpu or cuda.")]


def running_torch() -> AbstractContextManager[Advance]:
    """Import `embcli.nn` modules inside this block: it takes seconds, and a terminal says why."""
    return progress("running torch", None, unit="")
