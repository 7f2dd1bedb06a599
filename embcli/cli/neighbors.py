"""embcli neighbors"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Annotated

import numpy as np

from embcli.analysis.neighbors import Search
from embcli.analysis.scores import Prepared, Scores, centred, typical_cosine, unit_rows
from embcli.cli.flags.declare import flag, real_number, value, whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.cli.inputs.items import ItemFlags, Items, check_stdin, reads_stdin
from embcli.cli.inputs.subjects import MetricFlags, Subjects, read_argument, read_subjects
from embcli.core.batch import NO_ROW
from embcli.core.errors import EmbcliError
from embcli.core.escapes import display
from embcli.core.matrix import LazyMatrix
from embcli.core.notices import warn
from embcli.core.table import Table
from embcli.output.cells import number
from embcli.output.emit import emit_rows
from embcli.output.report import Facts, Grid, RowStream, Section, TokenColumn
from embcli.reports.describe import padding_remarks, table_summary

_ROWS_A_GRID = 1 << 13
_MOST_HINTS = 3
_OTHER_ITEMS = "Choose other items. `embcli lookup` shows their values."


@dataclass(frozen=True)
class QueryFlags:
    SECTION = "Options"

    k: Annotated[int, whole_number("-k", "How many neighbours for each query.")] = 10
    plus: Annotated[
        list[str] | None, value("--plus", "ITEM", "Add this to each query. May be repeated.")
    ] = None
    minus: Annotated[
        list[str] | None, value("--minus", "ITEM", "Take this from each query. May be repeated.")
    ] = None
    vectors: Annotated[
        bool, flag("--vectors", "The queries are vectors on standard input, as lookup prints them.")
    ] = False
    within: Annotated[int | None, whole_number("--within", "Search only the first N rows.")] = None
    min_score: Annotated[
        float | None, real_number("--min-score", "Leave out neighbours that score less.")
    ] = None
    max_distance: Annotated[
        float | None, real_number("--max-distance", "The same for --metric euclidean.", 0)
    ] = None

    def bounds(self, metric: str) -> tuple[float, float]:
        """The least and the greatest score to print."""
        if metric == "euclidean" and self.min_score is not None:
            raise EmbcliError("--min-score makes no sense for a distance", "Use --max-distance.")
        if metric != "euclidean" and self.max_distance is not None:
            raise EmbcliError("--max-distance needs --metric euclidean", "Or use --min-score.")
        return (
            -np.inf if self.min_score is None else self.min_score,
            np.inf if self.max_distance is None else self.max_distance,
        )


def command(
    source: SourceArgument,
    items: Items = None,
    *,
    query_flags: QueryFlags,
    metric_flags: MetricFlags,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Find the nearest rows, or solve an analogy.

    The search is exact, and leaves out the rows that a query was made from. With no items, each
    line of standard input is a query.

    \b
    Examples:
      embcli neighbors samples/vectors.txt king river -k 3
      embcli neighbors samples/vectors.txt king --minus man --plus woman
      embcli neighbors hf:openai-community/gpt2 " king" --center
    """
    bounds = query_flags.bounds(metric_flags.metric)
    terms_alone = bool(query_flags.plus or query_flags.minus) and not (items or query_flags.vectors)
    if query_flags.vectors and not reads_stdin(items):
        raise EmbcliError("--vectors reads standard input, and takes no items", "Leave them out.")
    check_stdin(source, items, has_default=terms_alone)
    table = source_flags.open(source)
    to = output.for_rows()
    # Prepared once for all passes, but not before a mistake in the first items has been reported.
    matrix = LazyMatrix(table.shape, table.dtype, table.matrix.for_scanning)
    center = metric_flags.center_of(table)
    search = Search(matrix, query_flags.k, metric_flags.metric, center, query_flags.within)
    analogy = _Analogy(table, search, query_flags, item_flags)
    queries: Iterable[Subjects]
    if terms_alone:
        queries = [analogy.alone()]
    elif query_flags.vectors:
        from embcli.cli.inputs.stdin_vectors import read_vectors

        queries = map(analogy.applied, read_vectors(table, search.queries_a_pass))
    else:
        queries = map(
            analogy.applied, read_subjects(table, items, item_flags, search.queries_a_pass)
        )
    terms = f" {analogy.wording}" if analogy.wording and not terms_alone else ""
    # A stream carries on past a query with no answer, and so does --missing zero.
    must_answer = (terms_alone or not reads_stdin(items)) and item_flags.missing != "zero"
    queries = _checked(table, search, queries, terms, must_answer)
    facts = {"table": table_summary(table), "score": str(metric_flags)}
    if terms:
        facts["query"] = f"each item{terms}"
    below: list[Section] = []
    if to.format == "table":
        queries = _with_remarks(queries, table, search, to.precision, below)
    nothing = Subjects.joined(table, [])
    grids = (
        grid for part in chain(queries, [nothing]) for grid in _grids(table, search, part, bounds)
    )
    emit_rows(RowStream(grids, above=[Facts(facts)], below=below), to)


class _Analogy:
    """--plus and --minus. With neither, it only centres the queries."""

    def __init__(self, table: Table, search: Search, given: QueryFlags, flags: ItemFlags) -> None:
        self._table, self._search = table, search
        self._offset, self._own_rows, self.wording = np.zeros(table.dim), list[int](), ""
        for sign, terms in (("+", given.plus), ("-", given.minus)):
            for term in terms or ():
                self._add(sign, read_argument(table, term, flags))

    def _add(self, sign: str, term: Subjects) -> None:
        vectors = self._scaled(term)
        if not (usable := Prepared.of(vectors, "dot").usable).all():
            cause = term.unusable(self._table, usable)
            raise EmbcliError(f"{cause}, so the analogy has no answer", _OTHER_ITEMS)
        self._offset += vectors.sum(axis=0) * (1 if sign == "+" else -1)
        self._own_rows += chain.from_iterable(term.own_rows)
        self.wording = " ".join(
            [self.wording, *(f"{sign} {label}" for label in term.labels(self._table))]
        ).strip()

    def _scaled(self, subjects: Subjects) -> Scores:
        """Unit vectors, as in gensim. But a distance to a row needs the rows' own scale."""
        vectors = centred(subjects.vectors, self._search.center)
        keep_scale = self._search.metric == "euclidean"
        return vectors.astype(np.float64) if keep_scale else unit_rows(vectors)

    def applied(self, queries: Subjects) -> Subjects:
        if not self.wording:
            return replace(queries, vectors=centred(queries.vectors, self._search.center))
        own_rows = [[*rows, *self._own_rows] for rows in queries.own_rows]
        return replace(queries, vectors=self._scaled(queries) + self._offset, own_rows=own_rows)

    def alone(self) -> Subjects:
        name = self.wording.removeprefix("+ ")
        return Subjects(self._offset[None], [None], [name], [self._own_rows])


def _checked(
    table: Table, search: Search, queries: Iterable[Subjects], terms: str, must_answer: bool
) -> Iterator[Subjects]:
    """Pass the queries on, and tell of those that can have no neighbours."""
    for part in queries:
        usable = Prepared.of(part.vectors, search.metric).usable
        if not usable.all():
            cause = part.unusable(table, usable, terms)
            if must_answer and not usable.any():
                raise EmbcliError(f"{cause}, so there are no neighbours", _OTHER_ITEMS)
            warn(f"{cause}, and left out")
        must_answer = False
        yield part


def _grids(
    table: Table, search: Search, queries: Subjects, bounds: tuple[float, float]
) -> Iterator[Grid]:
    found = search.nearest(queries.vectors, queries.own_rows)
    wanted = (found.ids != NO_ROW) & (found.scores >= bounds[0]) & (found.scores <= bounds[1])
    places, ranks = np.nonzero(wanted)
    for start in range(0, max(len(places), 1), _ROWS_A_GRID):
        at = (places[start : start + _ROWS_A_GRID], ranks[start : start + _ROWS_A_GRID])
        ids = found.ids[at]
        yield Grid(
            {
                "query": queries.names(table, at[0].tolist()),
                "rank": at[1] + 1,
                "id": ids,
                "token": TokenColumn.of(table.vocab, ids),
                "score": found.scores[at],
            },
            remarks=padding_remarks(table, ids.tolist()),
        )


def _with_remarks(
    queries: Iterable[Subjects], table: Table, search: Search, precision: int, below: list[Section]
) -> Iterator[Subjects]:
    """Pass the queries on, and then fill `below` with what helps people to read the answer."""
    hints: dict[str, None] = {}
    for part in queries:
        if table.vocab.spelling != "plain" and len(hints) < _MOST_HINTS:
            hints |= dict.fromkeys(_spaced_twins(table, part.ids))
        yield part
    if search.metric == "cosine":
        typical = typical_cosine(search.matrix, search.center, search.within)
        if typical is not None:
            shown = number(round(typical, min(precision, 2)) + 0.0, min(precision, 2))
            below.append(f"Two random rows have a cosine of about {shown}.")
    below += list(hints)[:_MOST_HINTS]


def _spaced_twins(table: Table, ids: Sequence[int | None]) -> Iterator[str]:
    rows = [row for row in ids if row is not None]
    for row, text in zip(rows, TokenColumn.of(table.vocab, rows).readable(), strict=True):
        if text and text[0].isalpha():
            for twin in table.vocab.match([f" {text}"], readable_first=True)[0][:1]:
                yield (
                    f"{display(text)} (ID {row}) has no space before it. "
                    f"The word in running text is {display(f' {text}')} (ID {twin})."
                )
