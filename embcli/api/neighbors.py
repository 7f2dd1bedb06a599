"""The nearest rows of items, sentences, analogies or vectors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embcli.analysis.neighbors import Neighbors, Search
from embcli.analysis.scores import Prepared, mean_row, typical_cosine
from embcli.api.calls import Count, NonNegative, library_function
from embcli.api.items.analogy import OTHER_ITEMS, Analogy
from embcli.api.items.given import Items, ItemsLike
from embcli.api.items.subjects import (
    Subjects,
    for_centring,
    in_place_of_items,
    read_subjects,
    stored_for_python,
)
from embcli.api.items.written import ItemOptions
from embcli.api.opening import SourceLike, table_of
from embcli.api.results import RowsResult
from embcli.api.scoring import Metric, Scoring, warn_of_overflow
from embcli.core.batch import NO_ROW
from embcli.core.errors import EmbcliError
from embcli.core.matrix import LazyMatrix
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.output.report import Grid, RowStream, Section, TokenColumn, View
from embcli.reports import neighbors_report

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.api.keywords import ItemKeywords

_ROWS_PER_GRID = 1 << 13
_MOST_HINTS = 3


class Neighbor(NamedTuple):
    query: str  # the token or sentence, or else the ID as text
    query_text: str
    query_hex: str | None
    rank: int  # from 1
    id: int
    token: str | None
    text: str | None  # the token as it reads: " king" for Ġking
    token_hex: str | None  # only where the token's bytes are not UTF-8
    score: float


class _Answers(NamedTuple):
    """Some queries, and what one pass over the table found for them."""

    queries: TokenColumn
    found: Neighbors


@dataclass(frozen=True, eq=False, repr=False)
class NeighborsResult(RowsResult[Neighbor]):
    """The neighbours of each query in turn, nearest first."""

    row_type = Neighbor

    _table: Table
    _search: Search
    _scoring: Scoring
    _terms: str  # what was added to each query, such as "+ woman - man"
    _answers: Iterable[_Answers]

    def render(self, view: View) -> RowStream:
        above = neighbors_report.heading(self._table, self._scoring, self._terms)
        below: list[Section] = []
        answers = self._answers
        if view.format == "table":
            answers = self._with_remarks(view.precision, below)
        return RowStream(self._rows(answers), above=above, below=below)

    def _rows(self, answers: Iterable[_Answers]) -> Iterator[Grid]:
        for queries, found in answers:
            places, ranks = np.nonzero((found.ids != NO_ROW) & self._scoring.keeps(found.scores))
            for start in range(0, len(places), _ROWS_PER_GRID):
                at = places[start : start + _ROWS_PER_GRID], ranks[start : start + _ROWS_PER_GRID]
                yield neighbors_report.rows(
                    self._table, queries, at[0], at[1] + 1, found.ids[at], found.scores[at]
                )
        none = np.empty(0, np.int64)
        yield neighbors_report.rows(self._table, TokenColumn([]), none, none, none, np.empty(0))

    def _with_remarks(self, precision: int, below: list[Section]) -> Iterator[_Answers]:
        """Pass the answers on, and then fill `below` with what helps people to read them."""
        table, search = self._table, self._search
        hints: dict[str, None] = {}
        for part in self._answers:
            if table.vocab.spelling != "plain" and len(hints) < _MOST_HINTS:
                twins = _twins_with_a_space(table, part.queries)
                hints |= dict.fromkeys(neighbors_report.space_hint(*twin) for twin in twins)
            yield part
        if search.metric == "cosine":
            typical = typical_cosine(search.matrix, search.center, search.within)
            below += [] if typical is None else [neighbors_report.baseline(typical, precision)]
        below += list(hints)[:_MOST_HINTS]
        below += neighbors_report.if_random(table, "these neighbours mean nothing")


@library_function(ItemOptions, OpenOptions)
def neighbors(
    source: SourceLike,
    items: ItemsLike = None,
    *,
    k: Count = 10,
    plus: ItemsLike = None,
    minus: ItemsLike = None,
    vectors: Any = None,
    within: Count | None = None,
    metric: Metric = "cosine",
    center: bool = False,
    min_score: float | None = None,
    max_distance: NonNegative | None = None,
    **options: "Unpack[ItemKeywords]",
) -> NeighborsResult:
    """Find the `k` nearest rows of each item. The search is exact.

    `plus` and `minus` are items to add to each query and to subtract from it, for analogies.
    `vectors` gives the queries as an array, in place of items. The rows that a query was made from
    are left out of its answer.
    """
    scoring = Scoring(metric, center, min_score, max_distance)
    given, are_vectors = in_place_of_items(Items.of(items, options), "vectors", vectors)
    terms_alone = given.are_absent and not are_vectors and Analogy.has_terms(plus, minus)
    given.check_available(source, has_default=terms_alone)
    table = table_of(source, options)
    # Prepared once for all passes, but only after a mistake in the first items has been reported.
    matrix = LazyMatrix(table.shape, table.dtype, table.matrix.for_scanning)
    search = Search(matrix, k, metric, mean_row(matrix) if center else None, within)
    readable = for_centring(table, center)
    analogy = Analogy(readable, search, given, plus, minus)
    queries: Iterable[Subjects]
    if terms_alone:
        queries = [analogy.alone()]
    elif are_vectors:
        from embcli.api.items.vectors import read_vectors

        queries = map(analogy.applied, read_vectors(table, given, search.queries_per_pass))
    else:
        queries = map(analogy.applied, read_subjects(readable, given, search.queries_per_pass))
    terms = "" if terms_alone else analogy.wording
    # A stream carries on past a query with no answer, and so does missing="zero".
    must_answer = (terms_alone or not given.come_from_stdin) and given.options.missing != "zero"
    answers = _answered(table, search, queries, terms, must_answer)
    return NeighborsResult(table, search, scoring, terms, stored_for_python(given, answers))


def _answered(
    table: Table, search: Search, queries: Iterable[Subjects], terms: str, must_answer: bool
) -> Iterator[_Answers]:
    for part in queries:
        usable = Prepared.of(part.vectors, search.metric).usable
        if not usable.all():
            cause = part.unusable(table, usable, terms and f" {terms}")
            if must_answer and not usable.any():
                raise EmbcliError(f"{cause}, so there are no neighbours", OTHER_ITEMS)
            warn(f"{cause}, and left out")
        must_answer = False
        found = search.nearest(part.vectors, part.own_rows)
        warn_of_overflow(found.scores)
        yield _Answers(part.names(table), found)


def _twins_with_a_space(table: Table, queries: TokenColumn) -> Iterator[tuple[str, int, int]]:
    """The text and ID of each query such as `king`, and the ID of `" king"` if there is one."""
    for row, text in zip(queries.ids or (), queries.readable(), strict=True):
        if row is not None and text and text[0].isalpha():
            for twin in table.vocab.match([f" {text}"], readable_first=True)[0][:1]:
                yield text, row, twin
