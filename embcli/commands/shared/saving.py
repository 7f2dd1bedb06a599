"""Save a table to the file that `output=` names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias

from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.options import Option
from embcli.core.table import Table
from embcli.core.wording import byte_size, listed
from embcli.formats import registry
from embcli.formats.losses import note_losses
from embcli.output.records import json_fields
from embcli.output.report import Facts, Grid, Report
from embcli.sources.tables import require_any_tokens_found
from embcli.storage.outputs import check_output, writing

PathName: TypeAlias = "str | os.PathLike[str]"

WRITABLE_FORMATS = registry.names(writable=True)
SavedFormat = Annotated[
    str | None, Option(f"The format, if the suffix does not say: {WRITABLE_FORMATS}.", "FORMAT")
]

_FORMAT_OF_SUFFIX = {
    ".safetensors": "safetensors",
    ".vec": "word2vec-text",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".npy": "npy",
    ".pt": "torch",
    ".pth": "torch",
}
_ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst", ".tar", ".tgz")


class SavedFiles(NamedTuple):
    names: tuple[str, ...]  # the table's own file comes first
    size: int  # of them all, in bytes


class OutputFile(NamedTuple):
    path: Path
    format: registry.Format
    force: bool

    @classmethod
    def checked(cls, output: PathName, to: str | None, force: bool) -> "OutputFile":
        """Validate the output path.

        Call this after opening the inputs, so that none is replaced.
        """
        path = Path(name_of_file(output, option("output")))
        if str(path) == "-":
            raise EmbcliError(
                "a table cannot be saved to standard output", "Name a file, or use show-table."
            )
        if path.suffix.lower() in _ARCHIVE_SUFFIXES:
            raise EmbcliError(
                f"{path} is named as an archive, and embcli writes none",
                f"Write {path.with_suffix('')}, then compress it.",
            )
        check_output(path, force)
        name = to or _FORMAT_OF_SUFFIX.get(path.suffix.lower())
        if name is None:
            raise EmbcliError(
                f"the suffix of {path} does not say which format to write",
                f"Add {option('to')}, with one of: {WRITABLE_FORMATS}.",
            )
        return cls(path, registry.by_name(name), force)

    def save(self, table: Table) -> SavedFiles:
        require_any_tokens_found(table)
        with writing(self.force) as outputs:
            self.format.write(table, self.path, outputs)
        note_losses(table, self.format.name, self.path)
        paths = sorted(outputs.paths, key=lambda path: path != self.path)
        return SavedFiles(tuple(map(str, paths)), sum(path.stat().st_size for path in paths))


def name_of_file(given: object, what: str) -> str:
    """For an argument that can only be a file. `what` names the argument in the error."""
    if not isinstance(given, str | os.PathLike):
        raise EmbcliError(f"{what} cannot be a {type(given).__name__}", "Give the name of a file.")
    return os.fsdecode(given)


def saved_report(result: object, facts: dict[str, str], files: Sequence[str], size: int) -> Report:
    fields = {
        name: list(cell) if isinstance(cell, tuple) else cell
        for name, cell in json_fields(result).items()
    }
    verdict = f"Saved {listed(files)} ({byte_size(size)})."
    return Report([Facts(facts)], verdict, Grid.of_fields(fields))
