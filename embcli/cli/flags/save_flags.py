"""The options of a command that saves a table."""

from pathlib import Path
from typing import Annotated

from embcli.cli.flags.declare import value
from embcli.cli.flags.output_flags import Force
from embcli.commands.shared.saving import WRITABLE_FORMATS
from embcli.core.frozen import frozen


def _writable_formats(incomplete: str) -> list[str]:
    return [name for name in WRITABLE_FORMATS.split(", ") if name.startswith(incomplete)]


@frozen
class SaveFlags:
    SECTION = "Options"

    output: Annotated[Path, value("--output", "FILE", "The file to make.", "-o")]
    to: Annotated[
        str | None,
        value(
            "--to",
            "FORMAT",
            f"The format, if the suffix does not say: {WRITABLE_FORMATS}.",
            offer=_writable_formats,
        ),
    ] = None
    force: Force = False
