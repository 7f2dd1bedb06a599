"""The options of a command that saves a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from embcli.cli.flags.declare import value
from embcli.cli.flags.output_flags import Force
from embcli.core.errors import EmbcliError
from embcli.core.table import Table
from embcli.formats import registry
from embcli.formats.losses import note_losses
from embcli.storage.outputs import check_output, writing

_SUFFIXES = {
    ".safetensors": "safetensors",
    ".vec": "word2vec-text",
    ".npy": "npy",
    ".pt": "torch",
    ".pth": "torch",
}


@dataclass(frozen=True)
class SaveFlags:
    SECTION = "Options"

    output: Annotated[Path, value("--output", "FILE", "The file to make.", "-o")]
    to: Annotated[
        str | None,
        value("--to", "FORMAT", f"Where the suffix does not say: {registry.names(writable=True)}."),
    ] = None
    force: Force = False

    def check(self) -> registry.Format:
        """The format to write. Call this after opening the inputs and before the work."""
        if str(self.output) == "-":
            raise EmbcliError(
                "a table cannot be saved to standard output", "Name a file, or use show-table."
            )
        if self.output.suffix.lower() in (".gz", ".bz2", ".xz", ".zip", ".zst", ".tar", ".tgz"):
            raise EmbcliError(
                f"{self.output} is named as an archive, and embcli writes none",
                f"Write {self.output.with_suffix('')}, then compress it.",
            )
        check_output(self.output, self.force)
        name = self.to or _SUFFIXES.get(self.output.suffix.lower())
        if name is None:
            raise EmbcliError(
                f"the suffix of {self.output} does not say which format to write",
                f"Add --to, with one of: {registry.names(writable=True)}.",
            )
        return registry.by_name(name)

    def save(self, table: Table) -> list[Path]:
        """Returns the files made, the table's own first."""
        format_ = self.check()
        with writing(self.force) as outputs:
            format_.write(table, self.output, outputs)
        note_losses(table, format_.name, self.output)
        return sorted(outputs.paths, key=lambda path: path != self.output)
