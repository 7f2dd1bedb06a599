"""Write Python source. Tokens and paths go in only through `repr`, so they always stay text."""

import textwrap
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from embcli.core.floats import NonFinite, join_rows

_WIDTH = 88
_NON_FINITE = NonFinite(b"torch.nan", b"torch.inf", b"-torch.inf")


class Script:
    def __init__(self) -> None:
        self._imports = {"import torch", "from torch import nn"}
        self._paragraphs: list[str] = []

    def need(self, *imports: str) -> None:
        self._imports.update(imports)

    def add(self, *lines: str) -> None:
        """Add a paragraph. Empty strings are left out."""
        self._paragraphs.append("\n".join(filter(None, lines)))

    def __str__(self) -> str:
        imports = sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        return "\n\n".join(["\n".join(imports), *self._paragraphs]) + "\n"


def comment(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="# ", subsequent_indent="# ")


def call(function: str, *arguments: object, **keywords: object) -> str:
    """`function(a, b=c)`. Each value is source text or a number; None and False are left out."""
    given = [f"{name}={v}" for name, v in keywords.items() if v is not None and v is not False]
    return f"{function}({', '.join([*map(str, arguments), *given])})"


def literal(values: NDArray[Any] | Sequence[Sequence[int]], indent: str = "") -> str:
    """A list, or a list of lists. Floats read back as exactly the same values."""
    if getattr(values, "ndim", 2) == 1:
        return _flat(values, indent)
    rows = [_flat(row, indent + "    ") for row in values]
    if sum(len(row) + 2 for row in rows) < _WIDTH // 2:
        return f"[{', '.join(rows)}]"
    return "[\n" + "".join(f"{indent}    {row},\n" for row in rows) + f"{indent}]"


def _flat(values: Any, indent: str) -> str:
    if hasattr(values, "dtype") and values.dtype.kind == "f":
        text = join_rows(values[None], b",", _NON_FINITE)[0].decode().replace(",", ", ")
    else:
        text = ", ".join(str(int(value)) for value in values)
    if len(text) <= _WIDTH - 30:
        return f"[{text}]"
    inner = indent + "    "
    body = textwrap.fill(
        text, _WIDTH, initial_indent=inner, subsequent_indent=inner, break_on_hyphens=False
    )
    return f"[\n{body}\n{indent}]"
