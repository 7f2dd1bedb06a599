"""The nearest rows of items, sentences, analogies or vectors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from embcli.analysis.neighbors import MostIsolated, Neighbors, Search
from embcli.analysis.scores import Metric, Prepared, mean_row, typical_cosine, warn_of_unusable_rows
from embcli.commands.neighbors import report as neighbors_report
from embcli.commands.neighbors.analogy import OTHER_ITEMS, Analogy
from embcli.commands.shared.calls import command
from embcli.commands.shared.items.given import Items, ItemsLike, Written
from embcli.commands.shared.items.mistakes import written_analogy
from embcli.commands.shared.items.subjects import (
    Subjects,
    every_row,
    for_centring,
    in_place_of_items,
    read_subjects,
    require_no_items,
    stored_for_python,
)
from embcli.commands.shared.items.written import ItemOptions
from embcli.commands.shared.metadata_fields import MetadataFields, metadata_value
from embcli.commands.shared.opening import table_of
from embcli.commands.shared.options import FieldNames, ItemArguments, SourceArgument
from embcli.commands.shared.results import RowsResult
from embcli.commands.shared.scoring import (
    Center,
    MaxDistance,
    MetricName,
    MinScore,
    Scoring,
    heading,
    if_random,
    warn_of_overflow,
)
from embcli.core.batch import NO_ROW
from embcli.core.errors import EmbcliError
from embcli.core.matrix import LazyMatrix
from embcli.core.notices import warn
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.output.fields import Fields
from embcli.output.report import Grid, RowStream, Section, TokenColumn, View

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import ItemKeywords

_ROWS_PER_GRID = 1 << 13
_MOST_HINTS = 3
_FIELDS = ("query", "query_text", "query_id", "rank", "id", "token", "text", "score")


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
    query_id: int | None  # with all=True, or if `fields` names it
    metadata: dict[str, Any] | None  # each is an attribute too

    def __getattr__(self, name: str) -> Any:
        return metadata_value(self, name)


class _Answers(NamedTuple):
    """Some queries, and what one pass over the table found for them."""

    queries: TokenColumn
    query_ids: Sequence[int | None]
    found: Neighbors


@dataclass(frozen=True, eq=False, repr=False)
class NeighborsResult(RowsResult[Neighbor]):
    """The neighbours of each query in turn, nearest first."""

    row_type = Neighbor

    _table: Table
    _search: Search
    _scoring: Scoring
    _terms: str  # what was added to each query, such as "+ woman - man"
    _is_every_row: bool
    _fields: Fields
    _answers: Iterable[_Answers]

    def render(self, view: View) -> RowStream:
        above = heading(self._table, self._scoring, self._terms)
        below: list[Section] = []
        answers = self._with_remarks(view, below) if view.format == "table" else self._answers
        stream = RowStream(self._rows(answers, view), above=above, below=below)
        return self._fields.applied_to(stream, view)

    def _rows(self, answers: Iterable[_Answers], view: View) -> Iterator[Grid]:
        table, fields = self._table, self._fields
        of_row, of_query = _metadata_fields(table)
        nothing = Neighbors(np.empty((0, 1), np.int64), np.empty((0, 1)))
        for queries, ids, found in chain(answers, [_Answers(TokenColumn([]), [], nothing)]):
            kept = np.nonzero((found.ids != NO_ROW) & self._scoring.keeps(found.scores))
            for start in range(0, max(1, len(kept[0])), _ROWS_PER_GRID):
                places, ranks = (side[start : start + _ROWS_PER_GRID] for side in kept)
                rows, scores = found.ids[places, ranks], found.scores[places, ranks]
                grid = neighbors_report.rows(table, queries, places, ranks + 1, rows, scores)
                query_ids = [ids[at] for at in places.tolist()]
                if fields.includes("query_id", usually=self._is_every_row):
                    grid = replace(grid, json_fields={"query_id": query_ids})
                grid = of_row.added_to(grid, rows, fields, view)
                yield of_query.added_to(grid, query_ids, fields, view, usually=False)

    def _with_remarks(self, view: View, below: list[Section]) -> Iterator[_Answers]:
        """Yield the answers, and then add the explanatory lines to `below`."""
        table, search = self._table, self._search
        hints: dict[str, None] = {}
        isolated = MostIsolated(search.metric)
        for part in self._answers:
            if self._is_every_row:
                isolated.add(np.array(part.query_ids), part.found)
            elif table.vocab.spelling != "plain" and len(hints) < _MOST_HINTS:
                twins = _variants_with_a_space(table, part.queries)
                hints |= dict.fromkeys(neighbors_report.space_hint(*twin) for twin in twins)
            yield part
        if len(isolated.ids):
            grid = neighbors_report.isolated_rows(table, isolated)
            below.append(_metadata_fields(table)[0].added_to(grid, isolated.ids, Fields(), view))
        if search.metric == "cosine":
            typical = typical_cosine(search.matrix, search.center, search.within)
            below += [] if typical is None else [neighbors_report.baseline(typical, view.precision)]
        below += list(hints)[:_MOST_HINTS]
        below += if_random(table, "these neighbours mean nothing")


@command(
    ItemOptions,
    OpenOptions,
    prints="rows",
    uses_metadata=True,
    examples=[
        "embcli neighbors sample:vectors king river -k 3",
        "embcli neighbors sample:vectors king --minus man --plus woman",
        'embcli neighbors hf:openai-community/gpt2 " king" --center',
    ],
)
def neighbors(
    source: SourceArgument,
    items: ItemArguments = None,
    *,
    k: Annotated[int, Option("How many neighbours for each query.", least=1)] = 10,
    plus: Annotated[
        ItemsLike,
        Option(
            "Add this to each query. May be repeated.", "ITEM", many=True, from_shell=Written.of
        ),
    ] = None,
    minus: Annotated[
        ItemsLike,
        Option("Subtract this. May be repeated.", "ITEM", many=True, from_shell=Written.of),
    ] = None,
    vectors: Annotated[
        Any, Option("Read the queries as vectors from standard input.", switch=True)
    ] = None,
    all: Annotated[bool, Option("Make every row a query, to find isolated rows.")] = False,
    within: Annotated[int | None, Option("Search only the first N rows.", least=1)] = None,
    metric: MetricName = "cosine",
    center: Center = False,
    min_score: MinScore = None,
    max_distance: MaxDistance = None,
    fields: FieldNames = None,
    **options: "Unpack[ItemKeywords]",
) -> NeighborsResult:
    """Find the nearest rows, or solve an analogy.

    The search is exact, and leaves out the rows that a query was made from. With no items, each
    line of standard input is a query.

    In Python, `vectors` gives the queries as an array, in place of items.
    """
    scoring = Scoring(metric, center, min_score, max_distance)
    given, are_vectors = in_place_of_items(Items.of(items, options), "vectors", vectors)
    if (
        isinstance(items, Written)
        and given.options == ItemOptions()
        and (error := written_analogy(items))
    ):
        raise error
    has_terms = Analogy.has_terms(plus, minus)
    terms_alone = has_terms and given.are_absent and not (are_vectors or all)
    if all:
        require_no_items(given, "vectors" if are_vectors else None, allow_options=has_terms)
    given.check_available(source, has_default=terms_alone or all)
    table = table_of(source, options)
    available = [*_FIELDS, *(name for each in _metadata_fields(table) for name in each.names)]
    chosen = Fields.of(fields, available)
    # Prepare the matrix once for all passes, but only after the first items have been checked.
    matrix = LazyMatrix(table.shape, table.dtype, table.matrix.for_scanning)
    mean = mean_row(matrix) if center else None
    search = Search(matrix, k, metric, mean, within, None if all else "searching")
    item_table, most = for_centring(table, center), search.queries_per_pass
    analogy = Analogy(item_table, search, given, plus, minus)
    terms = "" if terms_alone else analogy.wording
    queries: Iterable[Subjects]
    if terms_alone:
        queries = [analogy.alone()]
    elif all:
        queries = map(analogy.applied, every_row(replace(table, matrix=matrix), most))
    elif are_vectors:
        from embcli.commands.neighbors.vectors import read_vectors

        queries = map(analogy.applied, read_vectors(table, given, most))
    else:
        queries = map(analogy.applied, read_subjects(item_table, given, most))
    if all:
        queries = _counting_unusable(queries, metric)
    else:
        # A query with no answer is an error, except from standard input or with missing="zero".
        is_stream = given.come_from_stdin and not terms_alone
        must_answer = not is_stream and given.options.missing != "zero"
        queries = _reporting_unusable(table, queries, metric, terms, must_answer)
    answers = stored_for_python(given, (_answer(table, search, part) for part in queries))
    return NeighborsResult(table, search, scoring, terms, all, chosen, answers)


def _answer(table: Table, search: Search, queries: Subjects) -> _Answers:
    found = search.nearest(queries.vectors, queries.own_rows)
    warn_of_overflow(found.scores)
    return _Answers(queries.names(table), queries.ids, found)


def _metadata_fields(table: Table) -> tuple[MetadataFields, MetadataFields]:
    """Those of the neighbour, and those of the query."""
    of_row = MetadataFields.of(table, _FIELDS)
    return of_row, MetadataFields.of(table, [*_FIELDS, *of_row.names], "query_")


def _reporting_unusable(
    table: Table, queries: Iterable[Subjects], metric: Metric, terms: str, must_answer: bool
) -> Iterator[Subjects]:
    """Yield the queries, and report those that are zero or not finite."""
    for part in queries:
        usable = Prepared.of(part.vectors, metric).usable
        if not usable.all():
            cause = part.unusable(table, usable, terms and f" {terms}")
            if must_answer and not usable.any():
                raise EmbcliError(f"{cause}, so there are no neighbours", OTHER_ITEMS)
            warn(f"{cause}, and left out")
        must_answer = False
        yield part


def _counting_unusable(queries: Iterable[Subjects], metric: Metric) -> Iterator[Subjects]:
    count = 0
    for part in queries:
        count += int(np.count_nonzero(~Prepared.of(part.vectors, metric).usable))
        yield part
    warn_of_unusable_rows(count, metric)


def _variants_with_a_space(table: Table, queries: TokenColumn) -> Iterator[tuple[str, int, int]]:
    """The text and ID of each query such as `king`, and the ID of `" king"` if there is one."""
    for row, text in zip(queries.ids or (), queries.readable(), strict=True):
        if row is not None and text and text[0].isalpha():
            for twin in table.vocab.match([f" {text}"], readable_first=True)[0][:1]:
                yield text, row, twin
