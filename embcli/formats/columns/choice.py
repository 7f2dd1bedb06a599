"""Which columns of a sheet or a data frame hold its vectors, its tokens and its IDs."""

from collections.abc import Sequence
from typing import NamedTuple

from embcli.core.options import OpenOptions
from embcli.formats.columns.names import choose_column, in_numbered_order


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
        None if token is None else choose_column(names, token, "token_column", file),
        None if ids is None or ignores_ids else choose_column(names, ids, "id_column", file),
        ignores_ids,
    )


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
            columns.append(choose_column(names, part, "vector_column", file))
    return columns
