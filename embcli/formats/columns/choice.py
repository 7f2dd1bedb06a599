"""The columns that the user chose, and which columns hold the vectors."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.notices import note_guess
from embcli.core.options import OpenOptions
from embcli.formats.columns.names import (
    choose_column,
    in_numbered_order,
    key_rank,
    names_text,
    names_vectors,
    plain_name,
    role_of,
    split_number,
)

# "packed" may be vectors in a form that embcli does not read, such as bytes or nested lists.
ColumnKind = Literal[
    "text", "integer", "float", "float list", "integer list", "packed", "packed text", "other"
]

NUMBERS = ("float", "integer")
PACKED = ("packed", "packed text")
LISTS = ("float list", "integer list")
MEND_THE_ROW = "Every row needs a whole vector. Fill in or drop such rows, and save the file again."
TWO_FRACTIONS = r"[0-9]\.[0-9]+(?:[eE][-+]?[0-9]+)?[^A-Za-z.0-9][^A-Za-z.]{0,12}[0-9]\.[0-9]"
# Two fractions, a list or row of whole numbers, Python's bytes, or base64.
_PACKED_TEXT = (
    TWO_FRACTIONS + r"|\[\s*-?[0-9][^A-Za-df-z]*\]\)?$"
    r"|^(?:-?[0-9]+[ ,;|]+){3}|^b['\"]|^\\x[0-9a-f]{8}"
    r"|^(?:[\w+/]{4}){2,}(?:[\w+/]{2}==|[\w+/]{3}=)$|^[A-Za-z0-9+/]{100}"
)
_ENCODED = r"(?=.*[0-9+/]|.+[A-Z])(?:[A-Za-z0-9+/]{4}){4,}"


class ColumnChoice(NamedTuple):
    """Positions of columns, from 0. None, or an empty list, leaves that choice to embcli."""

    vectors: Sequence[int] = ()
    token: int | None = None
    ids: int | None = None
    ignores_ids: bool = False  # id_column="none": IDs follow the rows, whatever the file holds
    ignores_tokens: bool = False  # token_column="none", or a vocabulary file gives the tokens


def has_choice(options: OpenOptions) -> bool:
    return any(name is not None for name in wanted_columns(options))


def wanted_columns(options: OpenOptions) -> tuple[str | None, str | None, str | None]:
    """The names of the vector, token and ID columns that apply to the file being read."""
    if isinstance(options.vocab, str):  # the other two are meant for the vocabulary file
        return options.vector_column, None, "none" if options.id_column == "none" else None
    return options.vector_column, options.token_column, options.id_column


def chosen_columns(names: Sequence[str], options: OpenOptions, file: str) -> ColumnChoice:
    """Find each chosen column. In a file with no header, `names` holds empty strings."""
    vectors, token, ids = wanted_columns(options)
    no_token, no_ids = (name == "none" and name not in names for name in (token, ids))
    return ColumnChoice(
        () if vectors is None else _matching_columns(names, vectors, file),
        None if token is None or no_token else choose_column(names, token, "token_column", file),
        None if ids is None or no_ids else choose_column(names, ids, "id_column", file),
        no_ids,
        no_token or options.vocab is not None,
    )


def _matching_columns(names: Sequence[str], wanted: str, file: str) -> list[int]:
    """One name, or several between commas. `*` in a name stands for any text."""
    from fnmatch import fnmatchcase

    columns: list[int] = []
    for part in [wanted] if wanted in names else wanted.split(","):
        pattern = part.strip().lower().replace("[", "[[]").replace("?", "[?]")
        matches = [
            at for at, name in enumerate(names) if fnmatchcase(name.strip().lower(), pattern)
        ]
        if "*" in part and matches:
            columns += in_numbered_order(names, matches)
        else:
            columns.append(choose_column(names, part, "vector_column", file))
    return columns


def named_token(
    names: Sequence[str], kinds: Sequence[ColumnKind], choice: ColumnChoice
) -> int | None:
    """The column that the user or its name declares to be the tokens. These may repeat."""
    if choice.token is not None:
        return choice.token
    found = [
        at
        for at, name in enumerate(names)
        if kinds[at] in ("text", "integer")
        and at != choice.ids
        and role_of(name) == "token"
        # In a data set of documents, a number called `tokens` or `words` is a length.
        and (kinds[at] == "text" or not name.lower().endswith("s"))
        and at not in choice.vectors
    ]
    return min(found, key=lambda at: names[at].lower() != "token", default=None)


def vector_candidates(
    names: Sequence[str], kinds: Sequence[ColumnKind], choice: ColumnChoice
) -> dict[str, list[int]]:
    """Each set of columns that could be the vectors, under the name or pattern that selects it.

    Columns of lists come first, then numbered ones such as `emb_0`, then loose fractions.
    """
    if choice.vectors:
        return {names[choice.vectors[0]]: list(choice.vectors)}
    free = [at for at in range(len(names)) if at not in (choice.token, choice.ids)]
    # Lists of whole numbers are usually token IDs or masks, unless their name says otherwise.
    if lists := {
        names[at]: [at]
        for at in free
        if kinds[at] == "float list" or (kinds[at] == "integer list" and names_vectors(names[at]))
    }:
        return lists
    groups: dict[str, list[int]] = {}
    for at in free:
        if kinds[at] in NUMBERS and (parts := split_number(names[at])):
            groups.setdefault(f"{parts[0].lower()}*", []).append(at)
    if numbered := {name: group for name, group in groups.items() if len(group) > 1}:
        return {name: in_numbered_order(names, group) for name, group in numbered.items()}
    loose = [at for at in free if _may_be_a_value(names[at], kinds[at])]
    return {"": loose} if len(loose) > 1 else {}


def _may_be_a_value(name: str, kind: ColumnKind) -> bool:
    if kind not in NUMBERS or key_rank(name) is not None:
        return False
    role = role_of(name)
    return role == "dimension" or (kind == "float" and role == "unknown")


def choose_vectors(
    names: Sequence[str], kinds: Sequence[ColumnKind], choice: ColumnChoice, file: str
) -> list[int]:
    """The columns of the vectors, in order. Empty if the file has none."""
    candidates = vector_candidates(names, kinds, choice)
    named = [name for name in candidates if names_vectors(name)]
    if not named and not choice.vectors:
        for name, kind in zip(names, kinds, strict=True):
            if (kind in PACKED and names_vectors(name)) or (
                "" in candidates and _numbers_the_values(name)
            ):
                raise _unreadable(name, file)
    if len(candidates) > 1 and len(named) != 1:
        raise EmbcliError(
            f"{file} holds several sets of vectors: {names_text(list(candidates))}",
            f"Choose one, as in {option('vector_column', visible(next(iter(candidates))))}.",
        )
    if len(candidates) > 1:
        note_guess(
            f"the vectors are taken from {quoted(named[0])}; {option('vector_column')} chooses "
            f"among {names_text(list(candidates))}",
            file,
        )
    columns = candidates[named[0]] if named else next(iter(candidates.values()), [])
    if columns and not choice.vectors:
        _refuse_sparse(names, kinds, names[columns[0]], file)
    return columns


def _refuse_sparse(names: Sequence[str], kinds: Sequence[ColumnKind], name: str, file: str) -> None:
    """Beside `indices`, `values` are only the numbers that are not zero."""
    indices = name.removesuffix("values") + "indices"
    if name.endswith("values") and indices in names and kinds[names.index(indices)] in LISTS:
        raise EmbcliError(
            f"{file}: {quoted(name)} and {quoted(indices)} are sparse vectors, which embcli reads "
            "only from one column that also gives their size",
            "Save each as one list of all its numbers.",
        )


def refuse_unread_vectors(
    names: Sequence[str], kinds: Sequence[ColumnKind], others: Iterable[int], file: str
) -> None:
    """A file with no vectors gets random rows, so none of its `others` may be meant as vectors."""
    for at in others:
        name, kind = names[at], kinds[at]
        if kind == "integer list" and re.search("(?i)(ids|mask|labels|tags)$", name):
            continue
        if kind == "integer list" or (
            kind in NUMBERS and names_vectors(name) and role_of(name) != "count"
        ):
            raise EmbcliError(
                f"{file}: it is not clear whether the column {quoted(name)} holds the vectors",
                f"If it does, pass {option('vector_column', visible(name))}. For the tokens alone, "
                f"give this file as {option('vocab')}.",
            )
        # Such as `e0` beside `e1`, in decimals or as text.
        is_first_value = kind not in NUMBERS and name.endswith("0") and f"{name[:-1]}1" in names
        if (
            is_first_value
            or kind in PACKED
            or _numbers_the_values(name)
            or (kind not in NUMBERS and names_vectors(name))
        ):
            raise _unreadable(name, file)


def _numbers_the_values(name: str) -> bool:
    """Whether the file has a line for each value, as in `word,dim,value`."""
    return plain_name(name) in ("dim", "dimension", "component")


def _unreadable(name: str, file: str) -> EmbcliError:
    return EmbcliError(
        f"{file}: the column {quoted(name)} does not hold lists of numbers, though it seems to "
        "hold the vectors",
        "If they were saved as bytes, as text or in nested lists, save each as one list of "
        f"numbers. For the tokens alone, give this file as {option('vocab')}.",
    )


def kind_of_text(name: str, values: Iterable[str | bytes | None]) -> ColumnKind:
    """Packed, if most of the values may be vectors written as text or as bytes."""
    if role_of(name) == "token" or key_rank(name) is not None:
        return "text"
    filled = [value for value in values if value]
    # Vectors of one width give base64 or hexadecimal text of one length.
    is_encoded = len(set(map(len, filled))) == 1 and re.fullmatch(_ENCODED, str(filled[0][:200]))
    is_packed = is_encoded or 2 * sum(map(_is_packed, filled)) > len(filled)
    return "packed text" if is_packed else "text"


def refuse_vectors_as_tokens(tokens: Sequence[str | None], file: str) -> None:
    """With no header to name them, vectors saved as text would be tokens, with random rows."""
    packed = [token for token in tokens if token and _spells_a_vector(token[:400])]
    if 2 * len(packed) > len(tokens):
        raise EmbcliError(
            f"{file} seems to hold vectors as text, in a form that embcli does not read, as in "
            f"{quoted(packed[0])}",
            "Save each as one list of numbers. If these are tokens, name the format with "
            f"{option('source_format')}.",
        )


def _spells_a_vector(text: str) -> bool:
    """Whether it is two fractions in brackets, pgvector's sparse form, or float32 in base64."""
    if re.search(rf"[\[{{(].*{TWO_FRACTIONS}|\{{[0-9]+:.*\}}/[0-9]", text):
        return True
    encoded = re.fullmatch(r"(?:\S+\s)?((?:[A-Za-z0-9+/]{4}){4,})[A-Za-z0-9+/]{0,3}={0,2}", text)
    if not encoded:
        return False
    import base64

    # The last byte of a float32 holds its sign and size. Those of random IDs are anything.
    sizes = [byte & 0x7F for byte in base64.b64decode(encoded[1])[3::4]]
    return all(size == 0 or 0x30 <= size <= 0x44 for size in sizes)


def as_labels(kinds: Sequence[ColumnKind]) -> list[ColumnKind]:
    """The kinds once the vectors are settled, when any other text is only text."""
    return ["text" if kind == "packed text" else kind for kind in kinds]


def _is_packed(value: str | bytes) -> bool:
    return isinstance(value, bytes) or re.search(_PACKED_TEXT, value[:200], re.ASCII) is not None


def check_choice(
    names: Sequence[str], kinds: Sequence[ColumnKind], choice: ColumnChoice, file: str
) -> None:
    """Refuse a chosen column of a data frame whose type does not fit its use."""
    vector_kinds = NUMBERS + LISTS if len(choice.vectors) == 1 else NUMBERS
    rules = [
        *((at, vector_kinds, "vector_column", "numbers") for at in choice.vectors),
        (
            choice.token,
            ("text", *PACKED, "other", *NUMBERS),
            "token_column",
            "text or whole numbers",
        ),
        (choice.ids, NUMBERS, "id_column", "whole numbers"),
    ]
    for at, allowed, option_name, wanted in rules:
        if at is not None and kinds[at] not in allowed:
            raise EmbcliError(
                f"{file}: the column {quoted(names[at])} does not hold {wanted}",
                f"Give {option('vector_column')} one column of lists, or several of numbers."
                if at in choice.vectors
                else f"Give {option(option_name)} another of {names_text(names)}.",
            )


def frame_vectors(
    names: Sequence[str],
    kinds: Sequence[ColumnKind],
    choice: ColumnChoice,
    file: str,
    as_vocabulary: bool,
) -> list[int]:
    """`choose_vectors` for Parquet, Arrow and JSON, which are vocabularies if they have none."""
    check_choice(names, kinds, choice, file)
    if as_vocabulary:
        return list(choice.vectors)
    vectors = choose_vectors(names, kinds, choice, file)
    if not vectors and (choice.token is not None or "token" in map(role_of, names)):
        others = (at for at, name in enumerate(names) if role_of(name) != "token")
        refuse_unread_vectors(names, kinds, (at for at in others if at != choice.token), file)
    elif not vectors:
        raise EmbcliError(
            f"{file}: no column plainly holds vectors or tokens; it has "
            f"{names_text(names) or 'no columns'}",
            f"Name the vectors with {option('vector_column')}. For a vocabulary, name the tokens "
            f"with {option('token_column')}, and any IDs with {option('id_column')}.",
        )
    loose = [names[at] for at in vectors if not split_number(names[at])]
    if len(loose) > 1 and not choice.vectors and set(map(role_of, loose)) != {"dimension"}:
        note_guess(
            f"the vectors are made of the columns {names_text(loose)}; "
            f"{option('vector_column')} chooses others",
            file,
        )
    return vectors
