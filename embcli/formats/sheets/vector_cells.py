"""A whole vector in one cell of a sheet, as JSON, Python, numpy or torch print it.

[0.1, -0.2]     [ 0.1 -0.2]     0.1 -0.2     tensor([0.1, -0.2], device='cuda:0')
"""

import re

from embcli.formats.sheets.sheet_cells import is_number

_OPENING = r"\s*(?:(?:\w+\.)*(?:[Tt]ensor|array)\(\s*)?(?:\[\s*){1,2}|\s*[({]\s*"
_CLOSING = r"(?:\s*\]){1,2}(?:(?:,\s*\w+=[^\[\]]*)?\))?\s*\Z|\s*[)}]\s*\Z"
# numpy 2 prints the items of a list in this way.
_TYPED_NUMBER = r"(?:np|numpy)\.\w+\(([^()]*)\)"
_BETWEEN_NUMBERS = r"\s*,\s*|\s+"


def is_vector(cell: str) -> bool:
    if "[" not in cell[:100] and "." not in cell:
        return False
    start = unpack_vector(cell[:300])[:3]
    are_numbers = [is_number(each) for each in start]
    return are_numbers[:2] == [True, True] and (all(are_numbers) or start[2] == "...")


def unpack_vector(cell: str) -> list[str]:
    """The text of each number."""
    if opening := re.match(_OPENING, cell[:100]):
        cell = cell[opening.end() :]
        tail = max(0, len(cell) - 200)
        if closing := re.compile(_CLOSING).search(cell, tail):
            cell = cell[: closing.start()]
        elif "[" in opening[0]:
            cell += " ..."  # with no closing bracket, the rest was cut off
    return _numbers(cell)


def _numbers(text: str) -> list[str]:
    text = re.sub(_TYPED_NUMBER, r"\1", text) if "(" in text else text
    return re.split(_BETWEEN_NUMBERS, text.strip()) if "," in text else text.split() or [""]
