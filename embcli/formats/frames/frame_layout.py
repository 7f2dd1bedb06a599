"""Decide which columns of a data frame hold its vectors, its tokens and its IDs."""

import re
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.notices import note, note_guess
from embcli.core.options import OpenOptions
from embcli.formats.columns.choice import chosen_columns
from embcli.formats.columns.names import (
    in_numbered_order,
    names_text,
    names_vectors,
    role_of,
    split_number,
)

ColumnKind = Literal["text", "integer", "float", "float list", "integer list", "other"]

MEND_THE_ROW = "Every row needs a whole vector. Fill in or drop such rows, and save the file again."
_LISTS = ("float list", "integer list")
_NUMBERS = ("float", "integer")
PANDAS_INDEX = "__index_level_0__"
# Names of text columns that identify a row, from the most likely to the least.
_KEY_NAMES = (PANDAS_INDEX, r"_?id|uuid|key", r"name", r".*[_ ]id")
# A column with longer values than this holds documents, which nobody would type to find a row.
_LONGEST_GUESSED_TOKEN = 200


class FrameLayout(NamedTuple):
    vectors: list[str]  # one column of lists or many of numbers; empty for a vocabulary
    token: str | None
    ids: str | None
    obeys_ids: bool  # whether rows move to their IDs, or stay at their positions


def choose_layout(
    kinds: Mapping[str, ColumnKind],
    longest_text: Callable[[str], int],
    options: OpenOptions,
    file: str,
    as_vocabulary: bool,
) -> FrameLayout:
    """`longest_text` gives the length of the longest value in the first rows of a column."""
    names = list(kinds)
    choice = chosen_columns(names, options, file)
    token, ids = (None if at is None else names[at] for at in (choice.token, choice.ids))
    vectors = [names[at] for at in choice.vectors]
    _check_chosen(kinds, vectors, token, ids, file)
    free = {name: kind for name, kind in kinds.items() if name not in (token, ids, *vectors)}
    if not vectors and not as_vocabulary:
        vectors = _vector_columns(free, file)
    if token is None and (vectors or as_vocabulary):
        token = _named(free, "token") or _guess_token(free, longest_text, options, file)
    elif token is None:
        token = _named(free, "token")
    if token is None and not vectors:
        raise _nothing_to_read(names, file, as_vocabulary)
    if not vectors and not as_vocabulary:
        _check_no_vectors_missed({name: free[name] for name in free if name != token}, file)
    whole_numbers = {name: kind for name, kind in free.items() if kind == "integer"}
    obeys_ids = ids is not None or not vectors
    if ids is None and not choice.ignores_ids:
        ids = _named(whole_numbers, "id")
    return FrameLayout(vectors, token, ids, obeys_ids)


def _check_chosen(
    kinds: Mapping[str, ColumnKind],
    vectors: list[str],
    token: str | None,
    ids: str | None,
    file: str,
) -> None:
    vector_kinds = _NUMBERS + _LISTS if len(vectors) == 1 else _NUMBERS
    rules = [
        *((name, vector_kinds, "vector_column", "numbers") for name in vectors),
        (token, ("text", "integer"), "token_column", "text or whole numbers"),
        (ids, _NUMBERS, "id_column", "whole numbers"),
    ]
    for name, allowed, option_name, wanted in rules:
        if name is not None and kinds[name] not in allowed:
            raise EmbcliError(
                f"{file}: the column {quoted(name)} does not hold {wanted}",
                f"Give {option('vector_column')} one column of lists, or several of numbers."
                if name in vectors
                else f"Give {option(option_name)} another of {names_text(list(kinds))}.",
            )


def _check_no_vectors_missed(kinds: Mapping[str, ColumnKind], file: str) -> None:
    """A frame with no vectors gets random rows, so speak up if a column may be meant as vectors."""
    for name, kind in kinds.items():
        if kind in ("text", "other") and names_vectors(name):
            raise EmbcliError(
                f"{file}: the column {quoted(name)} does not hold lists of numbers",
                "If its vectors were saved as text or in nested lists, save each as one list of "
                f"numbers. For the tokens alone, give this file as {option('vocab')}.",
            )
    if lists := [name for name, kind in kinds.items() if kind == "integer list"]:
        note(
            f"it is read as a vocabulary, with random rows; if {quoted(lists[0])} holds the "
            f"vectors, pass {option('vector_column', visible(lists[0]))}",
            file,
        )


def _named(kinds: Mapping[str, ColumnKind], role: str) -> str | None:
    found = [name for name, kind in kinds.items() if kind in ("text", "integer")]
    found = [name for name in found if role_of(name) == role]
    # In a data set of documents, a number called `tokens` or `words` is a length.
    found = [name for name in found if kinds[name] == "text" or not name.lower().endswith("s")]
    # Beside `id`, a column named `index` is only the position in some earlier data frame.
    return min(found, key=lambda name: name.lower() not in ("id", "token"), default=None)


def _vector_columns(kinds: Mapping[str, ColumnKind], file: str) -> list[str]:
    # Lists of whole numbers are usually token IDs or masks, unless their name says otherwise.
    lists = [
        name
        for name, kind in kinds.items()
        if kind == "float list" or (kind == "integer list" and names_vectors(name))
    ]
    candidates = {name: [name] for name in lists} or _numbered_groups(kinds)
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    named = [name for name in candidates if names_vectors(name)]
    if len(named) == 1:
        note_guess(
            f"the vectors are taken from {quoted(named[0])}; {option('vector_column')} chooses "
            f"among {names_text(list(candidates))}",
            file,
        )
        return candidates[named[0]]
    if candidates:
        raise EmbcliError(
            f"{file} holds several sets of vectors: {names_text(list(candidates))}",
            f"Choose one, as in {option('vector_column', visible(next(iter(candidates))))}.",
        )
    floats = [name for name, kind in kinds.items() if kind == "float" and role_of(name) != "count"]
    if len(floats) < 2:
        return []
    if any(role_of(name) != "dimension" for name in floats):
        note_guess(
            f"the vectors are made of the columns {names_text(floats)}; "
            f"{option('vector_column')} chooses others",
            file,
        )
    return floats


def _numbered_groups(kinds: Mapping[str, ColumnKind]) -> dict[str, list[str]]:
    """Each set of columns named like `emb_0`, `emb_1`, under the pattern that selects it."""
    names = list(kinds)
    groups: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        if kinds[name] in _NUMBERS and (parts := split_number(name)):
            groups.setdefault(f"{parts[0]}*", []).append(at)
    return {
        pattern: [names[at] for at in in_numbered_order(names, columns)]
        for pattern, columns in groups.items()
        if len(columns) > 1
    }


def _guess_token(
    kinds: Mapping[str, ColumnKind],
    longest_text: Callable[[str], int],
    options: OpenOptions,
    file: str,
) -> str | None:
    texts = [name for name, kind in kinds.items() if kind == "text"]
    if not texts or options.vocab is not None:
        return None
    if len(texts) == 1 and longest_text(texts[0]) <= _LONGEST_GUESSED_TOKEN:
        return texts[0]
    chooses = f"{option('token_column')} chooses among {names_text(texts)}"
    for pattern in _KEY_NAMES:
        keys = [name for name in texts if re.fullmatch(pattern, name, re.IGNORECASE)]
        if len(keys) == 1:
            note(f"the tokens are in the column {quoted(keys[0])}; {chooses}", file)
            return keys[0]
    note(f"no column is used for tokens; {chooses}", file)
    return None


def _nothing_to_read(names: list[str], file: str, as_vocabulary: bool) -> EmbcliError:
    lacks = "is plainly the tokens" if as_vocabulary else "plainly holds vectors or tokens"
    vocabulary = f"{option('token_column')}, and any IDs with {option('id_column')}"
    return EmbcliError(
        f"{file}: no column {lacks}; it has {names_text(names) or 'no columns'}",
        f"Name the tokens with {vocabulary}."
        if as_vocabulary
        else f"Name the vectors with {option('vector_column')}. For a vocabulary, name the "
        f"tokens with {vocabulary}.",
    )
