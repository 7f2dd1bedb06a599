"""Find rows by ID, by token or by pattern, the best match first."""

import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE, Popen

import numpy as np

from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.notices import progress
from embcli.core.segment import has_unspaced_script
from embcli.core.table import Table

_CHUNK = 1 << 12
# Up to this many matches are sorted by how well they match. The rest follow by ID.
_MOST_RANKED = 100_000
_SECONDS_FOR_A_CHUNK = 2
# `re` holds the GIL and cannot be interrupted, so a pattern such as (a+)+$ would freeze the screen.
# It runs in a process that ends itself when it takes too long, even if the browser has quit.
_MATCHER = """
import faulthandler, pickle, sys
while True:
    pattern, texts, seconds = pickle.load(sys.stdin.buffer)
    faulthandler.dump_traceback_later(seconds, exit=True)
    found = [(place, hit.start()) for place, hit in enumerate(map(pattern.search, texts)) if hit]
    faulthandler.cancel_dump_traceback_later()
    pickle.dump(found, sys.stdout.buffer)
    sys.stdout.buffer.flush()
"""

# For each text that matches: its place in the list, and where in it the match starts.
Matcher = Callable[[list[str]], list[tuple[int, int]]]


def exact_matches(table: Table, query: str) -> list[int]:
    """The ID that the query spells, its token, then that token in another case or spacing."""
    is_id = re.fullmatch("0|[1-9][0-9]{0,17}", query) is not None
    forms = [query, *(space + case for case in _cases(query) for space in ("", " "))]
    if table.vocab.spelling != "plain" and _is_a_word(query):
        # Among subwords, "king" is the end of "smoking", and the word is " king".
        forms.insert(0, f" {query}")
    found = [int(query)] if is_id else []
    found += [row for ids in table.vocab.match(forms) for row in ids]
    return [row for row in dict.fromkeys(found) if row < table.rows]


def equivalent_pattern(table: Table, query: str) -> str:
    """One regular expression for the tokens that `all_matches` finds, other cases included."""
    pattern = _pattern_of(table, query)
    missed = [
        re.escape(case)
        for case in _cases(query)
        if any(table.vocab.match([case, f" {case}"])) and not re.search(pattern, case)
    ]
    return f"{pattern}|^ ?({'|'.join(missed)})$" if missed else pattern


def _is_a_word(query: str) -> bool:
    return query[:1].isalpha() and not has_unspaced_script(query)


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
    exact, pattern = exact_matches(table, query), re.compile(_pattern_of(table, query))
    is_literal = pattern.pattern == re.escape(query)
    if title_column:
        # A title such as "Price (USD)" is a valid pattern, but one that does not match the title.
        pattern = re.compile(f"{pattern.pattern}|{re.escape(query)}", re.IGNORECASE)
    count = table.rows if title_column else min(table.rows, len(table.vocab))
    ids, ranks = [np.empty(0, np.int32)], list[tuple[bool, int]]()
    with _matcher(pattern, is_literal, query) as match, progress("searching", count) as advance:
        for start in range(0, count, _CHUNK):
            rows = range(start, min(start + _CHUNK, count))
            found: dict[int, tuple[bool, int]] = {}
            for texts in _forms(table, rows, title_column):
                for place, at in match([text or "" for text in texts]):
                    if (text := texts[place]) is not None and rows[place] not in exact:
                        found[rows[place]] = (bool(text[:at].strip()), len(text))
            in_order = sorted(found)
            ids.append(np.array(in_order, np.int32))
            ranks += [found[row] for row in in_order[: _MOST_RANKED - len(ranks)]]
            advance(len(rows))
    others = np.concatenate(ids)
    others[: len(ranks)] = others[sorted(range(len(ranks)), key=ranks.__getitem__)]
    return np.concatenate([np.array(exact, np.int64), others])


def _forms(table: Table, rows: range, title_column: str | None) -> Iterator[Sequence[str | None]]:
    """The rows' titles, or their tokens as stored and then as they read."""
    if table.row_metadata and title_column:
        yield table.row_metadata.cells(title_column, np.array(rows))
        return
    vocab, tokens = table.vocab, table.vocab.tokens.at(rows)
    yield tokens
    if vocab.spelling != "plain":
        yield [each and vocab.readable(each, row) for row, each in zip(rows, tokens, strict=True)]


@contextmanager
def _matcher(pattern: re.Pattern[str], is_literal: bool, query: str) -> Iterator[Matcher]:
    if is_literal:
        yield lambda texts: [
            (place, hit.start()) for place, hit in enumerate(map(pattern.search, texts)) if hit
        ]
        return
    process = Popen([sys.executable, "-ISc", _MATCHER], stdin=PIPE, stdout=PIPE, stderr=DEVNULL)

    def match(texts: list[str]) -> list[tuple[int, int]]:
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            pickle.dump((pattern, texts, _SECONDS_FOR_A_CHUNK), process.stdin)
            process.stdin.flush()
            return list(pickle.load(process.stdout))
        except (EOFError, BrokenPipeError):
            raise EmbcliError(
                f"the pattern {quoted(query)} is too slow, so the search was stopped",
                "Avoid a repeat inside a repeat, as in (a+)+.",
            ) from None

    try:
        yield match
    finally:
        process.kill()
        with suppress(BrokenPipeError):
            process.__exit__(None, None, None)
