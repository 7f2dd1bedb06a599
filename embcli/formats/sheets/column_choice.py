"""The columns that the user chose by name, in a CSV file or a data frame."""

from collections.abc import Sequence
from typing import NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.wording import counted, listed
from embcli.formats.sheets.column_names import in_numbered_order


class ColumnChoice(NamedTuple):
    """Positions of columns, from 0. None, or an empty list, leaves that choice to embcli."""

    vectors: Sequence[int] = ()
    token: int | None = None
    ids: int | None = None
    ignores_ids: bool = False  # id_column="none": IDs follow the rows, whatever the file holds


def has_choice(options: OpenOptions) -> bool:
    return any(name is not None for name in wanted_columns(options))


def wanted_columns(options: OpenOptions) -> tuple[str | None, str | None, str | None]:
    """The names of the vector, token and ID columns that apply to the file being read."""
    if isinstance(options.vocab, str):  # the other two are meant for the vocabulary file
        return options.vector_column, None, None
    return options.vector_column, options.token_column, options.id_column


def chosen_columns(names: Sequence[str], options: OpenOptions, file: str) -> ColumnChoice:
    """Find each chosen column. In a file with no header, `names` holds empty strings."""
    vectors, token, ids = wanted_columns(options)
    ignores_ids = ids == "none" and ids not in names
    return ColumnChoice(
        () if vectors is None else _vector_columns(names, vectors, file),
        None if token is None else _column(names, token, "token_column", file),
        None if ids is None or ignores_ids else _column(names, ids, "id_column", file),
        ignores_ids,
    )


def names_text(names: Sequence[str]) -> str:
    """The columns, as a message lists them."""
    return listed([quoted(name) for name in names], 8)


def _vector_columns(names: Sequence[str], wanted: str, file: str) -> list[int]:
    """One name, or several between commas. `*` in a name stands for any text."""
    from fnmatch import fnmatchcase

    columns: list[int] = []
    for part in [wanted] if wanted in names else wanted.split(","):
        pattern = part.strip().replace("[", "[[]").replace("?", "[?]")
        matches = [at for at, name in enumerate(names) if fnmatchcase(name.strip(), pattern)]
        if "*" in part and matches:
            columns += in_numbered_order(names, matches)
        else:
            columns.append(_column(names, part, "vector_column", file))
    return columns


def _column(names: Sequence[str], wanted: str, option_name: str, file: str) -> int:
    """By its exact name, by its name in any letter case, or by its number from 1."""
    loose = wanted.strip().casefold()
    found = [at for at, name in enumerate(names) if name == wanted] or [
        at for at, name in enumerate(names) if name.strip().casefold() == loose
    ]
    if len(found) == 1:
        return found[0]
    is_number = loose.isascii() and loose.isdigit() and len(loose) < 10
    if not found and is_number and 1 <= int(loose) <= len(names):
        return int(loose) - 1
    fault = f"{counted(len(found), 'column')} named" if found else "no column"
    by_number = f"a number from 1 to {len(names):,}"
    raise EmbcliError(
        f"{file} has {fault} {quoted(wanted)}",
        f"Give {option(option_name)} one of {names_text(names)}, or {by_number}."
        if any(names)
        else f"The file has no header, so give {option(option_name)} {by_number}.",
    )
