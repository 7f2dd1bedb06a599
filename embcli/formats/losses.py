"""What a table has beside its values and tokens, and a format has no place for."""

from pathlib import Path

from embcli.core.notices import note
from embcli.core.table import Table

# These store what `saved.describe` gives.
_COMPLETE = ("safetensors", "torch")


def note_losses(table: Table, format_name: str, path: Path) -> None:
    """Say what will not come back when the file is read, and how to supply it."""
    if table.contents.subwords:
        note("only the words' vectors are written, so unknown words get none", str(path))
    if format_name in _COMPLETE:
        return
    if table.padding_idx != table.vocab.find_any_case("<pad>", "[pad]"):
        row = "none" if table.padding_idx is None else table.padding_idx
        note(f"{format_name} records no padding ID: read it with --padding-idx {row}", str(path))
    if table.vocab.tokenizer:
        note(f"{format_name} holds no tokenizer: for --text, pass --tokenizer", str(path))
