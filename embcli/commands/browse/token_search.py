"""Find rows by ID, by token or by pattern, the best match first."""

import re
from collections.abc import Iterator

import numpy as np

from embcli.core.dtypes import Ids
from embcli.core.metadata import RowMetadata
from embcli.core.notices import progress
from embcli.core.table import Table

_CHUNK = 1 << 12
# Up to this many matches are sorted by how well they match. The rest follow by ID.
_MOST_RANKED = 100_000


def exact_matches(table: Table, query: str) -> list[int]:
    """The ID that the query spells, its token, then that token in another case or spacing."""
    is_id = re.fullmatch("0|[1-9][0-9]{0,17}", query) is not None
    forms = [query, *(space + case for case in _cases(query) for space in ("", " "))]
    found = [int(query)] if is_id else []
    found += [row for ids in table.vocab.match(forms) for row in ids]
    return [row for row in dict.fromkeys(found) if row < table.rows]


def equivalent_pattern(table: Table, query: str) -> str:
    """One regular expression for the tokens that `all_matches` finds, other cases included."""
    pattern = _pattern_of(table, query)
    missed = [
        re.escape(case)
        for case in _cases(query)
        if not re.search(pattern, case) and any(table.vocab.match([case, f" {case}"]))
    ]
    return f"{pattern}|^ ?({'|'.join(missed)})$" if missed else pattern


def _cases(query: str) -> list[str]:
    bare = query.strip()
    return list(dict.fromkeys((bare, bare.lower(), bare.capitalize(), bare.upper())))


def _pattern_of(table: Table, query: str) -> str:
    """The query as a regular expression. One that is not valid stands for its own text."""
    # `[PAD]` or `.` is a token first. As a pattern it would match most of the vocabulary.
    if table.vocab.match([query])[0]:
        return re.escape(query)
    try:
        re.compile(query)
    except (re.error, OverflowError, RecursionError):
        return re.escape(query)
    return query


def all_matches(table: Table, query: str, title_column: str | None = None) -> Ids:
    """Exact matches, then tokens that start with the pattern, then those that contain it.

    With `title_column`, that column of metadata is searched instead, in any letter case.
    """
    exact, columns = exact_matches(table, query), table.row_metadata
    if columns and title_column:
        # A title such as "Price (USD)" is a valid pattern, but one that does not match the title.
        pattern = re.compile(f"{_pattern_of(table, query)}|{re.escape(query)}", re.IGNORECASE)
        chunks = _matching_titles(columns, title_column, table.rows, pattern)
    else:
        pattern = re.compile(_pattern_of(table, query))
        chunks = _matching_tokens(table, pattern)
    ids, ranks = [np.empty(0, np.int32)], list[tuple[bool, int]]()
    for found in chunks:
        found = [(row, text) for row, text in found if row not in exact]
        ids.append(np.array([row for row, _ in found], np.int32))
        for _, text in found[: _MOST_RANKED - len(ranks)]:
            ranks.append((not pattern.match(text.lstrip()), len(text)))
    others = np.concatenate(ids)
    others[: len(ranks)] = others[sorted(range(len(ranks)), key=ranks.__getitem__)]
    return np.concatenate([np.array(exact, np.int64), others])


def _matching_titles(
    columns: RowMetadata, name: str, count: int, pattern: re.Pattern[str]
) -> Iterator[list[tuple[int, str]]]:
    with progress("searching", count) as advance:
        for start in range(0, count, _CHUNK):
            titles = columns.cells(name, np.arange(start, min(start + _CHUNK, count)))
            yield [
                (row, title)
                for row, title in enumerate(titles, start)
                if isinstance(title, str) and pattern.search(title)
            ]
            advance(len(titles))


def _matching_tokens(table: Table, pattern: re.Pattern[str]) -> Iterator[list[tuple[int, str]]]:
    vocab, count = table.vocab, min(table.rows, len(table.vocab))
    is_plain, search = vocab.spelling == "plain", pattern.search
    with progress("searching", count, "tokens") as advance:
        for start in range(0, count, _CHUNK):
            rows = range(start, min(start + _CHUNK, count))
            yield [
                (row, token if is_plain else vocab.readable(token, row))
                for row, token in zip(rows, vocab.tokens.at(rows), strict=True)
                if token is not None
                and (search(token) or (not is_plain and search(vocab.readable(token, row))))
            ]
            advance(len(rows))
