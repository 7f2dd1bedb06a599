"""Weights as Python, torch or numpy print them.

    [[0, 0], [1, 2]]
    Parameter containing:
    tensor([[ 0.0000,  0.0000],
            [-1.5551, -0.3414]], requires_grad=True)

The text is only matched against patterns, and never evaluated.
"""

import re

import numpy as np

from embcli.core import dtypes, limits
from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.precision import choose_dtype
from embcli.storage.blob import Blob, MemoryBlob
from embcli.storage.dense import dense_matrix

_NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|inf|infinity))"
# What may stand before the first bracket: a prompt's label, a state dict's key, and a call.
_OPENING = (
    r"\s*(?:Out ?\[[0-9]+\]:\s*)?(?:(?:OrderedDict)?[\[({]*'[\w.]+'[:,]\s*)?"
    r"(?:\[?Parameter containing:\s*)?"
    r"(?:(?:\w+\.)*(?:\w*[Tt]ensor|Parameter|[Aa]rray|matrix)\(\s*)*"
)
_WRAPPED_NUMBER = r"(?:(?:np|numpy)\.(?:float|u?int)[0-9]+|tensor)\(([^()]*)\)"
_STATED_TYPE = r"dtype=(?:\w+\.)?['\"]?(float64|double|float32|float16|half|bfloat16)\b"
_TORCH_ALIASES = {"double": "float64", "half": "float16"}
_WRITE_IT_AS = "Write a row for each ID, as in [[0, 0], [1, 2], [3, 4]]."


def recognise(head: str) -> bool:
    """Whether text starts as a printed matrix of numbers does."""
    start = rf"{_OPENING}(?:\[\s*){{2,}}(?:{_NUMBER}[\s,\]]|(?:np|numpy)\.\w+\()"
    one_row = rf"{_OPENING}(?<=\()\[\s*{_NUMBER}[\s,\]]"
    is_keyed = re.match(r'\s*\[\s*\[\s*[0-9]+\s*,\s*[\["]', head)  # JSON: [[1007, [0.5, 1]], ...
    return not is_keyed and re.match(f"{start}|{one_row}", head.replace("−", "-")) is not None


def read(file: Blob, options: OpenOptions) -> Contents:
    stored = as_utf8(file, options)
    limits.JSON_BYTES.check(stored.size, file.name, "Save it with numpy.save or torch.save.")
    text = from_bytes(stored.read(0, stored.size)).replace("−", "-")
    body, ending = _split(text, file.name)
    rows = _rows(body, file.name)
    values = np.array(rows, dtype=np.float64)
    if stated := re.search(_STATED_TYPE, ending):
        dtype = _TORCH_ALIASES.get(stated[1], stated[1])
    else:
        dtype = choose_dtype(
            values,
            lambda row: " ".join(rows[row]).encode(),
            lambda row: f"{file.name}, row {row}",
            options.dtype,
        )
    data = dtypes.encode(values, dtype)
    shape = (len(rows), len(rows[0]))
    matrix = dense_matrix(MemoryBlob(data.tobytes(), file.name), shape, dtype)
    tensors = {"weight": StoredTensor.of(matrix, data.nbytes)}
    return Contents("pasted", tensors, token_tensor="weight")


def _split(text: str, name: str) -> tuple[str, str]:
    """The text inside the outer brackets, and the text after them."""
    opening = re.match(rf"{_OPENING}\[", text)
    if not opening:
        raise EmbcliError(f"{name}: this is not a printed list of rows", _WRITE_IT_AS)
    rest = text[opening.end() :]
    if "..." in rest or "…" in rest:
        raise EmbcliError(
            f"{name}: the printout was cut with ..., so some of the values are not in it",
            "Paste the result of .tolist(), which is never cut, or save the table to a file.",
        )
    if not re.match(r"\s*\[", rest):
        raise EmbcliError(f"{name}: this is one row of numbers, not a table", _WRITE_IT_AS)
    if re.match(r"\s*\[\s*\[", rest):
        raise EmbcliError(f"{name}: this has more than two axes, and a table has two", _WRITE_IT_AS)
    closing = re.search(r"\][\s,]*\]", rest)
    if not closing:
        raise EmbcliError(f"{name}: the list is never closed", "Paste all of it, up to the last ].")
    ending = rest[closing.end() :]
    # After the values come only closing brackets, and keywords such as requires_grad=True.
    keyword = r",\s*\w+=(?:\([\d\s,]*\)|[^\s,()\[\]]+)"
    if extra := re.sub(keyword, "", ending).strip(" \t\r\n)]}"):
        raise EmbcliError(
            f"{name}: {quoted(extra)} follows the table", "Give one table, and nothing after it."
        )
    return rest[: closing.start() + 1], ending


def _rows(body: str, name: str) -> list[list[str]]:
    if stray := re.sub(r"\[[^\[\]]*\]|[\s,]+", "", body):
        raise EmbcliError(f"{name}: {quoted(stray)} stands outside a row", _WRITE_IT_AS)
    rows, number = [], re.compile(_NUMBER)
    for place, row in enumerate(re.findall(r"\[([^\[\]]*)\]", body)):
        plain = re.sub(_WRAPPED_NUMBER, r"\1", row).strip().removesuffix(",").strip()
        # numpy prints no commas. Where there are some, a space must not split a number in two.
        cells = [cell.strip() for cell in plain.split(",")] if "," in plain else plain.split()
        for cell in cells or [""]:
            if not number.fullmatch(cell):
                raise EmbcliError(
                    f"{name}, row {place}: {quoted(cell)} is not a number", _WRITE_IT_AS
                )
        rows.append(cells)
        if len(cells) != len(rows[0]):
            raise EmbcliError(
                f"{name}: row {place} has {counted(len(cells), 'value')}, and row 0 has "
                f"{len(rows[0]):,}",
                "Every row of a table has the same width. A batch of IDs goes after the source.",
            )
    return rows
