"""Write the shared keywords as TypedDicts, which type checkers cannot derive from a dataclass."""

from embcli.commands.shared.calls import Keyword
from embcli.commands.shared.items.written import ItemOptions
from embcli.core.options import OpenOptions
from tests.support import ROOT

MODULE = ROOT / "embcli/commands/shared/keywords.py"
_HEAD = '''"""The shared keywords, for type checkers and editors. Nothing imports this at run time.

`python -m tests.trust.promises` writes it from `OpenOptions` and `ItemOptions`.
"""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypedDict
'''
# A call may pass these as objects of other libraries, which embcli converts.
_CONVERTED = ("dtype", "vocab", "tokenizer")


def _class(name, base, group):
    lines = [f"\n\nclass {name}({base}, total=False):\n"]
    for keyword in Keyword.all_of(group):
        kind = "Any" if keyword.name in _CONVERTED else " | ".join(map(_written, keyword.kinds))
        lines.append(f"    {keyword.name}: {kind}\n")
    return "".join(lines)


def _written(kind):
    if kind in (int, float, bool, str):
        return kind.__name__
    return "None" if kind is type(None) else str(kind).rpartition(".")[2].replace("'", '"')


def module_text():
    source = _class("SourceKeywords", "TypedDict", OpenOptions)
    return _HEAD + source + _class("ItemKeywords", "SourceKeywords", ItemOptions)
