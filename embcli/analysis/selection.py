"""Choose and order rows: by range, by pattern, by token or by norm."""

import re
from collections.abc import Iterable
from numbers import Integral
from typing import Any, Literal

import numpy as np

from embcli.analysis.norms import all_norms
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import SelectedMatrix
from embcli.core.messages import option, retry
from embcli.core.notices import note
from embcli.core.table import Table
from embcli.core.wording import counted

SortKey = Literal["id", "token", "norm"]
RangesLike = str | int | slice | Iterable[int]

_CHUNK = 1 << 14
_RANGE = r"([0-9]{1,18})|(-?[0-9]{1,18})?:(-?[0-9]{1,18})?(?::([1-9][0-9]{0,17}))?"


def chosen_indexes(choice: RangesLike, size: int, name: str) -> Ids:
    """Row or column numbers below `size`. `name` is the option that chose them."""
    if isinstance(choice, str):
        return parse_ranges(choice, size, name)
    if isinstance(choice, range) and min(choice.start, choice.stop, choice.step - 1) >= 0:
        choice = slice(choice.start, choice.stop, choice.step)
    if isinstance(choice, slice):
        ends = [choice.start, choice.stop] + ([] if choice.step in (None, 1) else [choice.step])
        return parse_ranges(":".join("" if end is None else str(end) for end in ends), size, name)
    return _listed_indexes(choice, size, name)


def parse_ranges(text: str, size: int, name: str) -> Ids:
    """`0:10,42` as indexes below `size`. A range is a Python slice, so it stops before its end."""
    parts = [_parse_range(part.strip(), size, name) for part in text.split(",")]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _parse_range(text: str, size: int, name: str) -> Ids:
    found = re.fullmatch(_RANGE, text)
    if not found:
        ends = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", text)
        again = retry(**{name: f"{ends[1]}:{int(ends[2]) + 1}"}) if ends else ""
        raise EmbcliError(
            f"{option(name)} {quoted(text)} is not a number or a range",
            f"Write it as 0:10,42. A range stops before its end, and -5: is the last five.{again}",
        )
    single, start, stop, step = (None if part is None else int(part) for part in found.groups())
    chosen = range(size)[slice(start, stop, step) if single is None else slice(single, single + 1)]
    if not chosen and (single or start or 0) >= size:
        raise _out_of_range(text, size, name)
    if not chosen:
        raise EmbcliError(
            f"{option(name, text)} is empty",
            "A range stops before its end, so 0:1 selects only the first.",
        )
    if any(end is not None and abs(end) > size for end in (start, stop)):
        note(
            f"{option(name, text)} goes past the table's {counted(size, name[:-1])}, "
            f"so it was cut to {chosen.start}:{chosen.stop}"
        )
    return np.arange(chosen.start, chosen.stop, chosen.step, dtype=np.int64)


def _listed_indexes(choice: Any, size: int, name: str) -> Ids:
    values = choice.tolist() if hasattr(choice, "tolist") else choice
    values = list(values) if isinstance(values, Iterable) else [values]
    for value in values:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise EmbcliError(
                f"{option(name)} holds {value!r:.60}, which is not a whole number",
                'Pass a list of numbers, a range, a slice, or text such as "0:10,42".',
            )
        if not 0 <= int(value) < size:
            raise _out_of_range(str(value), size, name)
    return np.array(values, dtype=np.int64)


def _out_of_range(text: str, size: int, name: str) -> EmbcliError:
    return EmbcliError(
        f"{option(name, text)} is out of range: the table has 0 to {size - 1}",
        "Counting starts at 0, and -1: is the last.",
    )


def matching(table: Table, ids: Ids, pattern: str) -> Ids:
    """The IDs whose token contains the pattern, in its stored or its readable form."""
    _require_tokens(table, option("match"))
    try:
        search = re.compile(pattern).search
    except (re.error, OverflowError, RecursionError) as error:
        raise EmbcliError(
            f"{option('match')} {quoted(pattern)} is not a regular expression: {error}",
            r"Put a backslash before a character that is meant literally, as in \[.",
        ) from None
    vocab, plain = table.vocab, table.vocab.spelling == "plain"
    keep = np.zeros(len(ids), dtype=bool)
    for start in range(0, len(ids), _CHUNK):
        chunk = ids[start : start + _CHUNK].tolist()
        keep[start : start + _CHUNK] = [
            token is not None
            and bool(search(token) or (not plain and search(vocab.readable(token, token_id))))
            for token_id, token in zip(chunk, vocab.tokens.at(chunk), strict=True)
        ]
    return ids[keep]


def ordered(table: Table, ids: Ids, key: SortKey | None, reverse: bool) -> Ids:
    """Ties keep the order of their IDs. NaN norms and rows with no token count as the largest."""
    if key is not None:
        ids = np.sort(ids)
    if key == "norm":
        whole = np.array_equal(ids, np.arange(table.rows))
        norms = all_norms(table.matrix if whole else SelectedMatrix(table.matrix, ids))
        ids = ids[np.argsort(norms, kind="stable")]
    elif key == "token":
        _require_tokens(table, option("sort", "token"))
        tokens = np.array(table.vocab.tokens.at(ids.tolist()), dtype=object)
        named = np.not_equal(tokens, np.array(None))
        ids = np.concatenate([ids[named][np.argsort(tokens[named], kind="stable")], ids[~named]])
    return ids[::-1] if reverse else ids


def _require_tokens(table: Table, wanted: str) -> None:
    if not len(table.vocab):
        raise EmbcliError(
            f"{wanted} needs tokens, and {table.origin.source} has none",
            f"Supply them with {option('vocab', 'FILE')}.",
        )
