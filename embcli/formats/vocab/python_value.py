"""A vocabulary as Python prints it: `['<pad>', 'fig']` or `{'<pad>': 0, 'fig': 1}`.

Nothing is evaluated. Each string becomes `S` and each number `N`, and the outline that remains,
such as `{S:N,S:N}`, says what the values mean.
"""

import re
import warnings
from collections.abc import Sequence
from typing import Any

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats.text.checks import raw_byte_places
from embcli.formats.text.decoding import as_utf8
from embcli.formats.vocab.vocab_json import checked_tokens, tokens_in
from embcli.storage.blob import Blob

# What may come before the first bracket: a prompt or an assignment, and the name of a container.
_OPENING = (
    r"\s*(?:Out ?\[[0-9]+\]:\s*|[A-Za-z_][\w.]* *= *)?"
    r"(?:(?P<call>OrderedDict|defaultdict|Counter|dict_keys|dict_items|array|Index)\("
    r"(?:(?:<[^\n{]{1,200}>|None), *)?)?(?=[\[{(])"
)
_STRING = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_VALUE = rf"([bu]?(?:{_STRING})|-?[0-9][0-9.e+-]{{0,30}}|None)"
_IGNORED = r"\s+|np\.\w+\([SN]\)"
# Each outline's item, and whether it has two values. numpy prints no commas between items.
_ITEMS = {"[S0]": False, "S:N": True, "N:S": True, r"\(S,N\)": True, r"\(N,S\)": True}
_SHAPES = "A vocabulary in Python is {'fig': 0}, {0: 'fig'} or ['fig']."


def recognise(head: str) -> bool:
    """Whether the text starts like a printed list or dict, and is not JSON."""
    opening = re.match(_OPENING, head)
    if not opening:
        return False
    outline, values = _outline(head[opening.end() :])
    is_json = not opening[0].strip() and all(value[0] not in "'bu" for value in values)
    start = re.match(r"[\[({]\(?(?:S[,:S\])}]|0,|N[:,]S)", outline)
    # A plain list may start with a token such as `["a"]`. Then text follows the bracket.
    has_more = re.match(r"[^\])}]*[\])}][^,()\]}]", outline) and not opening["call"]
    has_number_keys = outline.startswith("{N:")
    return bool(start) and not has_more and (has_number_keys or not is_json)


def read(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    limits.JSON_BYTES.check(text.size, text.name)

    def read_vocab(rows: int | None) -> Vocab:
        content = from_bytes(text.read(0, text.size))
        raw_byte_places(content.split("\n"), text.name, options)
        tokens = _tokens(content, rows, text.name)
        return Vocab(TokenList(checked_tokens(tokens, text.name)), text.name)

    return Contents("vocab-python", read_vocab=read_vocab)


def _outline(text: str) -> tuple[str, list[str]]:
    """The text with a letter for each value and no spaces, and the values as they are written."""
    pieces = re.split(_VALUE, re.sub(r"\bnp\.(u?int)[0-9]+\(([0-9]+)\)(?=[,:)}])", r"\2", text))
    values = pieces[1::2]
    # Lower case, so that no stray letter can pass for a value.
    pieces[::2] = map(str.lower, pieces[::2])
    pieces[1::2] = ["0" if each == "None" else "S" if each[-1] in "'\"" else "N" for each in values]
    outline = re.sub(_IGNORED, lambda found: found[0].strip()[-2:-1], "".join(pieces))
    return outline, values


def _tokens(text: str, rows: int | None, name: str) -> Sequence[str | None]:
    opening = re.match(_OPENING, text)
    outline, written = _outline(text[opening.end() :] if opening else "")
    if "..." in outline:
        raise EmbcliError(
            f"{name} has '...' where Python left tokens out when it printed them",
            "Save the whole vocabulary, as with json.dump.",
        )
    call = opening and opening["call"]
    if call in ("array", "Index"):
        outline = outline.partition(",dtype=")[0].removesuffix(")")
    elif call:
        outline = outline.removesuffix(")")
    is_closed = outline[:1] + outline[-1:] in ("[]", "{}", "()")
    item = next((item for item in _ITEMS if not re.sub(f"{item},?", "", outline[1:-1])), None)
    if item is None or not is_closed:
        fault = "is not a flat list or dict of tokens" if is_closed else "has no closing bracket"
        raise EmbcliError(f"{name} {fault}", _SHAPES)
    values = [_value(each, name) for each in written[: len(re.findall("[SN0]", outline))]]
    if not _ITEMS[item]:
        if outline[0] == "{":
            warn("a set has no order, so the IDs follow the order in which it was printed", name)
        return values
    keys, items = values[::2], values[1::2]
    if call == "Counter":
        note("the numbers of a Counter are counts, so IDs follow its order from 0", name)
        return [str(key) for key in keys]
    if item == r"\(S,N\)" and call != "OrderedDict":
        return tokens_in([list(pair) for pair in zip(keys, items, strict=True)], rows, name)
    return tokens_in(tuple(zip(map(str, keys), items, strict=True)), rows, name)


def _value(written: str, name: str) -> Any:
    if written[0] in "'\"" and "\\" not in written:
        return written[1:-1]
    from ast import literal_eval

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes that Python does not know
            value = literal_eval(written)
    except (SyntaxError, ValueError):
        raise EmbcliError(f"{name}: {quoted(written)} is not valid Python", _SHAPES) from None
    return from_bytes(value) if isinstance(value, bytes) else value
