"""The options that say where an answer goes, and in what format."""

import sys
from pathlib import Path
from typing import Annotated

from embcli.commands.shared.calls import Prints
from embcli.commands.shared.options import Force
from embcli.core.errors import EmbcliError
from embcli.core.frozen import frozen
from embcli.core.notices import note
from embcli.core.options import Option
from embcli.output.emit import Destination, check_output
from embcli.output.report import FormatName
from embcli.output.style import DEFAULT_PRECISION

_SUFFIXES: dict[str, FormatName] = {
    ".tsv": "tsv",
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".md": "markdown",
    ".markdown": "markdown",
    ".npy": "npy",
}
ARRAY_FORMAT = Option("table, torch, tsv, csv, json, jsonl, markdown or npy.")


@frozen
class PrintOptions:
    SECTION = "Output"

    format: Annotated[FormatName | None, Option("table, tsv, csv, json, jsonl or markdown.")] = None
    no_header: Annotated[bool, Option("Leave out the header of TSV or CSV.")] = False
    precision: Annotated[
        int | None,
        Option(
            f"Decimals in a table. Default: {DEFAULT_PRECISION}.",
            least=0,
            most=50,
            formats=("table", "markdown", "torch"),
        ),
    ] = None
    full: Annotated[bool, Option("Print everything, even what does not fit.")] = False
    output: Annotated[
        str | None, Option("Write to a file, in the format of its suffix.", "FILE")
    ] = None
    force: Force = False

    def destination(self, prints: Prints, is_code: bool) -> Destination:
        """Call this before the work, so that a mistake is reported early."""
        path = None if self.output in (None, "-", "/dev/stdout") else Path(str(self.output))
        is_on_terminal = path is None and sys.stdout.isatty()
        usual: FormatName = "table" if is_code or prints == "report" or is_on_terminal else "tsv"
        if path:
            check_output(path, self.force)
        name = self.format or (_implied_by(path, usual, is_code) if path else usual)
        precision = DEFAULT_PRECISION if self.precision is None else self.precision
        was_chosen = self.precision is not None
        to = Destination(
            name, path, self.force, not self.no_header, precision, self.full, was_chosen
        )
        if to.view.is_array and (prints != "array" or is_code):
            raise EmbcliError(
                f"only lookup and show-table write --format {name}{', without --code' * is_code}",
                "Use --format tsv or json.",
            )
        if name == "npy" and to.is_terminal:
            raise EmbcliError("npy is binary, and would garble the terminal", "Add -o FILE.npy.")
        if self.no_header and name not in ("tsv", "csv") and (self.format or path):
            raise EmbcliError(
                f"--no-header can have no effect on {name}", "Leave it out, or use --format tsv."
            )
        return to

    def require_format(self, flag: str, formats: tuple[str, ...], to: Destination) -> None:
        """Refuse an option that has no effect on the chosen format. A pipe only gets a note."""
        if to.format in formats:
            return
        if self.format or to.path:
            raise EmbcliError(
                f"{flag} can have no effect on {to.format}",
                f"Leave {flag} out, or use --format {formats[0]}.",
            )
        note(f"{flag} only affects tables, and a pipe gets TSV unless you add --format table")


def _implied_by(path: Path, usual: FormatName, is_code: bool) -> FormatName:
    suffix = path.suffix.lower()
    if suffix not in ("", ".txt", ".out", ".log", ".py" if is_code else "", *_SUFFIXES):
        raise EmbcliError(
            f"the suffix of {path} implies no output format",
            "Add --format, or use .tsv, .csv, .json, .jsonl or .md. To save a table, use convert.",
        )
    return _SUFFIXES.get(suffix, usual)
