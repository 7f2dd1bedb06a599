"""The options that say where an answer goes, and in what format."""

import sys
from pathlib import Path
from typing import Annotated

from embcli.cli.flags.declare import flag, value, whole_number
from embcli.core.errors import EmbcliError
from embcli.core.frozen import frozen
from embcli.core.notices import note
from embcli.output.emit import Destination
from embcli.output.report import FormatName
from embcli.output.style import DEFAULT_PRECISION

Force = Annotated[bool, flag("--force", "Replace the output file if it exists.")]
Code = Annotated[bool, flag("--code", "Print a PyTorch program that gives the same numbers.")]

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
_FOR_PEOPLE = ("table", "markdown")


@frozen
class ReportFlags:
    """For a command whose -o is the file that it makes. Its report goes to standard output."""

    SECTION = "Output"

    format: Annotated[
        FormatName | None, value("--format", "NAME", "table, tsv, csv, json, jsonl or markdown.")
    ] = None
    no_header: Annotated[bool, flag("--no-header", "Leave out the header of TSV or CSV.")] = False
    precision: Annotated[
        int | None,
        whole_number("--precision", f"Decimals in a table.  [default: {DEFAULT_PRECISION}]", 0, 50),
    ] = None
    full: Annotated[bool, flag("--full", "Print everything, even what does not fit.")] = False

    def for_report(self) -> Destination:
        """Where the report goes. Call this before the work, so that a mistake is reported early."""
        return self._destination("table", arrays=False)

    def for_rows(self, arrays: bool = False) -> Destination:
        """A table on a terminal and TSV elsewhere. `arrays` says that the rows can go to npy."""
        return self._destination(
            "table" if self._file() is None and sys.stdout.isatty() else "tsv", arrays
        )

    def for_code(self) -> Destination:
        """A program is printed as it is, to a terminal, a pipe or a .py file."""
        return self._destination("table", arrays=False, also_text=".py")

    def check_table_only_option(
        self, option: str, to: Destination, formats: tuple[str, ...] = ("table",)
    ) -> None:
        """Refuse an option for tables if another format was chosen. In a pipe, only give a note."""
        if to.format in formats:
            return
        if self.format or to.path:
            raise EmbcliError(
                f"{option} can have no effect on {to.format}",
                f"Leave {option} out, or use --format table.",
            )
        note(f"{option} only affects tables, and a pipe gets TSV unless you add --format table")

    def reject_for_npy(self, option: str, to: Destination) -> None:
        if to.format == "npy":
            raise EmbcliError(
                f"{option} can have no effect on npy", f"Leave {option} out, or use --format tsv."
            )

    def _file(self) -> tuple[Path, bool] | None:
        return None

    def _destination(self, usual: FormatName, arrays: bool, also_text: str = ".txt") -> Destination:
        path, force = self._file() or (None, False)
        if path:
            from embcli.output.emit import check_output

            check_output(path, force)
        name = self.format or (_implied_by(path, usual, also_text) if path else usual)
        precision = DEFAULT_PRECISION if self.precision is None else self.precision
        was_chosen = self.precision is not None
        to = Destination(name, path, force, not self.no_header, precision, self.full, was_chosen)
        if name == "npy" and not arrays:
            raise EmbcliError("only lookup and show-table write npy", "Use --format tsv or json.")
        if name == "npy" and to.is_terminal:
            raise EmbcliError("npy is binary, and would garble the terminal", "Add -o FILE.npy.")
        if self.no_header and name not in ("tsv", "csv") and (self.format or path):
            raise EmbcliError(
                f"--no-header can have no effect on {name}", "Leave it out, or use --format tsv."
            )
        if self.precision is not None:
            self.check_table_only_option("--precision", to, _FOR_PEOPLE)
        return to


@frozen
class OutputFlags(ReportFlags):
    output: Annotated[
        str | None, value("--output", "FILE", "Write to a file, in the format of its suffix.", "-o")
    ] = None
    force: Force = False

    def _file(self) -> tuple[Path, bool] | None:
        return (
            None
            if self.output in (None, "-", "/dev/stdout")
            else (Path(str(self.output)), self.force)
        )


def _implied_by(path: Path, usual: FormatName, also_text: str) -> FormatName:
    suffix = path.suffix.lower()
    if suffix not in ("", ".txt", ".out", ".log", also_text, *_SUFFIXES):
        raise EmbcliError(
            f"the suffix of {path} implies no output format",
            "Add --format, or use .tsv, .csv, .json, .jsonl or .md. To save a table, use convert.",
        )
    return _SUFFIXES.get(suffix, usual)
