"""The TensorBoard projector's pair of files: vectors, and metadata that labels them.

The projector skips blank lines, splits at tabs and has no quoting. So a character that would
move a label to another row or column is written as `\\xNN`. Other tokens are written unchanged.
"""

import re
from pathlib import Path

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError, UnusedOptionError
from embcli.core.escapes import from_bytes, hex_escape, quoted, to_bytes
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats.columns.choice import chosen_columns, wanted_columns
from embcli.formats.columns.names import role_of
from embcli.formats.sheets.grid_detection import find_grid
from embcli.formats.sheets.sheet_cells import is_integer, is_number
from embcli.formats.sheets.sheet_layout import layout_of
from embcli.formats.sheets.vector_sheet import read_sheet
from embcli.formats.text.checks import raw_byte_places, refuse_binary
from embcli.formats.text.decoding import as_utf8, warn_of_raw_bytes
from embcli.formats.text.lines import check_token_lengths, exact_lines, line_end, sample_of
from embcli.storage.blob import Blob
from embcli.storage.outputs import Outputs, refuse_stale

_NAMED: dict[str | None, str] = {None: "\\none", "": "\\empty"}
_UNNAMED = {label: token for token, label in _NAMED.items()}
_SPECIAL = re.compile(
    "[\0-\x1f\udc80-\udcff]|^[\ufeff\\s](?=[\ufeff\\s]*\\Z)|^\ufeff"
    r"|\\(?=x[0-9a-f]{2})|^\\(?=(?:none|empty)\Z)"
)


def read(file: Blob, options: OpenOptions) -> Contents:
    """Either file of the pair, so that one format name serves for a source and for --vocab."""
    sample = sample_of(as_utf8(file, options))
    grid, lines = find_grid(sample, ("\t",)), sample.filled
    are_fractions = all(map(is_number, lines)) and not all(map(is_integer, lines))
    if layout_of(grid).holds == "vectors" if grid else are_fractions:
        return read_sheet(file, options, "projector", ("\t",))
    return read_metadata(file, options)


def read_metadata(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    refuse_binary(sample_of(text).head, text.name)
    return Contents("projector-metadata", read_vocab=lambda rows: _labels(text, rows, options))


def _labels(text: Blob, rows: int | None, options: OpenOptions) -> Vocab:
    name, data = text.name, text.read(0, text.size)
    every = exact_lines(from_bytes(data.replace(line_end(data), b"\n")))
    numbers = [number for number, line in enumerate(every, 1) if line.strip()]
    has_columns = bool(numbers) and "\t" in every[numbers[0] - 1]
    if rows is not None and len(numbers) < len(every) == rows + has_columns:
        warn("blank labels are kept, so that there is one a row; the projector skips them", name)
        numbers = list(range(1, len(every) + 1))
    cells = [every[number - 1] for number in numbers]
    if has_columns:
        cells = _label_column(cells, rows, options, name)
        numbers = numbers[len(numbers) - len(cells) :]
    elif wanted_columns(options)[1] is not None:
        raise UnusedOptionError("token_column", f"{name} has only one column")
    elif rows is not None and len(cells) == rows + 1:
        if role_of(cells[0]) != "token" and cells[0].strip().lower() != "label":
            raise EmbcliError(
                f"{name} has {counted(len(cells), 'label')} for {counted(rows, 'row')}, and "
                f"begins with {quoted(cells[0])}",
                "Remove the header: metadata with one column has none.",
            )
        note(f"line {numbers[0]}, {quoted(cells[0])}, is read as a header", name)
        cells, numbers = cells[1:], numbers[1:]
    check_token_lengths(cells, name, "line", numbers)
    warn_of_raw_bytes(raw_byte_places(cells, name, options, numbers), name)
    return Vocab(TokenList([_token(cell) if "\\" in cell else cell for cell in cells]), name)


def _label_column(lines: list[str], rows: int | None, options: OpenOptions, name: str) -> list[str]:
    header = lines[0].split("\t")
    if (column := chosen_columns(header, options, name).token) is not None:
        return _cells_of(lines if len(lines) == rows else lines[1:], column)
    if len(lines) == rows:
        note("there is a line for each row and no header, so column 1 holds the tokens", name)
        return [line.partition("\t")[0] for line in lines]
    ranks = [
        {"token": 0, "unknown": 2}.get(role_of(each), 3) - (each.lower() == "label")
        for each in header
    ]
    column = ranks.index(min(ranks))
    note(
        f"the tokens are in the column {quoted(header[column])}; {option('token_column')} "
        "chooses another",
        name,
    )
    return _cells_of(lines[1:], column)


def _cells_of(lines: list[str], column: int) -> list[str]:
    return ["".join(line.split("\t")[column : column + 1]) for line in lines]


def _label(token: str | None) -> str:
    return _SPECIAL.sub(lambda found: hex_escape(found[0]), token) if token else _NAMED[token]


def _token(label: str) -> str | None:
    if label in _UNNAMED:
        return _UNNAMED[label]
    token = from_bytes(
        re.sub(rb"\\x([0-9a-f]{2})", lambda found: bytes([int(found[1], 16)]), to_bytes(label))
    )
    # Other programs do not escape. Undo only escapes that embcli would write, so `\x41` stays.
    return token if _label(token) == label else label


def metadata_path(vectors: Path) -> Path:
    name = "metadata.tsv" if vectors.name == "tensors.tsv" else f"{vectors.stem}.metadata.tsv"
    return vectors.with_name(name)


def write(table: Table, path: Path, outputs: Outputs) -> None:
    from embcli.formats.losses import require_a_row_for_each_token
    from embcli.formats.words.word_writing import number_writer

    if table.dim < 2:
        raise EmbcliError(
            "the projector needs at least two columns, and this table has one",
            "Convert it to another format, such as safetensors or npy.",
        )
    has_tokens, beside = len(table.vocab) > 0, metadata_path(path)
    if not has_tokens:
        refuse_stale(beside)
    require_a_row_for_each_token(table, "projector")
    vectors, join_rows = outputs.create(path), number_writer(table)
    metadata = outputs.create(beside) if has_tokens else None
    for start, block in table.matrix.blocks("writing"):
        vectors.write(b"\n".join(join_rows(block, b"\t")) + b"\n")
        if metadata:
            tokens = table.vocab.tokens.at(range(start, start + len(block)))
            metadata.write("".join(f"{_label(token)}\n" for token in tokens).encode())
