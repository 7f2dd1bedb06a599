"""The scores of items against each other: as a matrix, or pair by pair."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Protocol, cast, overload

import numpy as np

from embcli.analysis.lookup import spans
from embcli.analysis.scores import Prepared, Scores, centred, mean_row, scores_against
from embcli.commands.shared.calls import Parameters, command
from embcli.commands.shared.items.given import Items
from embcli.commands.shared.items.subjects import (
    Subjects,
    for_centring,
    in_place_of_items,
    names_of,
    read_all_subjects,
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
from embcli.commands.similarity.pairs import read_pairs
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.core.threads import ordered_map
from embcli.output.fields import Fields
from embcli.output.report import Column, Grid, RowStream, TokenColumn, View

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.items.subjects import Subjects
    from embcli.commands.shared.keywords import ItemKeywords
    from embcli.commands.shared.scoring import Scoring

_MATRIX_FIELDS = ("id", "token", "text", "scores")
_PAIR_FIELDS = ("a", "b", "score", "a_id", "b_id", "a_text", "b_text")
_PAIRS_PER_GRID = 1 << 13


class SimilarityRow(NamedTuple):
    id: int | None
    token: str | None  # or the sentence
    text: str | None
    token_hex: str | None
    scores: Scores  # against each item, in order
    metadata: dict[str, Any] | None  # each is an attribute too

    def __getattr__(self, name: str) -> Any:
        return metadata_value(self, name)


class ScoredPair(NamedTuple):
    a: str  # the token or sentence, or else the ID as text
    a_text: str
    a_hex: str | None
    b: str
    b_text: str
    b_hex: str | None
    score: float
    a_id: int | None
    b_id: int | None
    metadata: dict[str, Any] | None  # such as a_title and b_title. Each is an attribute too.

    def __getattr__(self, name: str) -> Any:
        return metadata_value(self, name)


class _Pairs(NamedTuple):
    a: TokenColumn
    b: TokenColumn
    a_ids: Sequence[int | None]
    b_ids: Sequence[int | None]
    scores: Scores


@dataclass(frozen=True, eq=False, repr=False)
class SimilarityResult(RowsResult[SimilarityRow]):
    """One row for each item, with its score against every item."""

    row_type = SimilarityRow

    _table: Table
    _scoring: Scoring
    _fields: Fields
    _subjects: Subjects
    _prepared: Prepared
    _are_sentences: bool

    @property
    def scores(self) -> Scores:
        """The whole matrix, items x items."""
        return self._scores(slice(0, len(self._subjects)))

    def render(self, view: View) -> RowStream:
        table, subjects, fields = self._table, self._subjects, self._fields
        numbered = self._are_sentences and fields.names is None
        labels = _matrix_labels(table, subjects, numbered, view)
        labels = MetadataFields.of(table, _MATRIX_FIELDS).added_to(
            labels, subjects.ids, fields, view
        )
        count, has_scores = len(subjects), len(subjects) and fields.includes("scores")

        def rows(span: slice) -> Grid:
            return replace(labels[span], vectors=self._scores(span) if has_scores else None)

        grids = ordered_map(rows, spans(count, 8 * count))
        return fields.applied_to(_stream(table, self._scoring, grids, count), view)

    def _scores(self, span: slice) -> Scores:
        ones = (self._prepared.take(slice(at, at + 1)) for at in range(span.start, span.stop))
        rows = [scores_against(one, self._prepared) for one in ones]
        return warn_of_overflow(np.array(rows).reshape(len(rows), len(self._subjects)))


@dataclass(frozen=True, eq=False, repr=False)
class PairsResult(RowsResult[ScoredPair]):
    """One row for each pair."""

    row_type = ScoredPair

    _table: Table
    _scoring: Scoring
    _fields: Fields
    _pairs: Iterable[_Pairs]

    def render(self, view: View) -> RowStream:
        stream = _stream(self._table, self._scoring, self._rows(view))
        return self._fields.applied_to(stream, view)

    def _rows(self, view: View) -> Iterator[Grid]:
        (of_a, of_b), metadata = _metadata_of_pairs(self._table), self._table.row_metadata
        nothing = _Pairs(TokenColumn([]), TokenColumn([]), [], [], np.empty(0))
        for pairs in chain(self._pairs, [nothing]):
            grid = Grid(
                {"a": pairs.a, "b": pairs.b, "score": pairs.scores},
                json_fields={"a_id": pairs.a_ids, "b_id": pairs.b_ids},
            )
            # Column by column, so that a_title stands next to b_title.
            for column in metadata.names if metadata else ():
                grid = of_a.only(column).added_to(grid, pairs.a_ids, self._fields, view)
                grid = of_b.only(column).added_to(grid, pairs.b_ids, self._fields, view)
            yield grid


class _MatrixOrPairs(Protocol[Parameters]):
    """For type checkers: the result is a matrix, unless the call has `pairs` or `all=True`."""

    @overload
    def __call__(self, *arguments: Any, pairs: Any, **keywords: Any) -> PairsResult: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, *arguments: Any, all: Literal[True], **keywords: Any
    ) -> PairsResult: ...
    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> SimilarityResult: ...


def _matrix_or_pairs(function: Callable[Parameters, object]) -> _MatrixOrPairs[Parameters]:
    return cast("_MatrixOrPairs[Parameters]", function)


@_matrix_or_pairs
@command(
    ItemOptions,
    OpenOptions,
    prints="rows",
    uses_metadata=True,
    examples=[
        "embcli similarity sample:vectors king queen cat dog",
        'embcli similarity sample:vectors --text "the cat sat" "a dog ran"',
        "echo king queen | embcli similarity sample:vectors --pairs",
        "embcli similarity sample:vectors --all --min-score 0.9",
    ],
)
def similarity(
    source: SourceArgument,
    items: ItemArguments = None,
    *,
    pairs: Annotated[
        Any, Option("Score the two items on each line of standard input.", switch=True)
    ] = None,
    all: Annotated[bool, Option("List every pair of rows that reaches `min_score`.")] = False,
    metric: MetricName = "cosine",
    center: Center = False,
    min_score: MinScore = None,
    max_distance: MaxDistance = None,
    fields: FieldNames = None,
    **options: "Unpack[ItemKeywords]",
) -> SimilarityResult | PairsResult:
    """Score items against each other, or find near-duplicate rows.

    With `text`, each item is a sentence, and stands for the mean of its tokens' rows. With `pairs`,
    a line holds two items with a tab or spaces between them; sentences need the tab.

    In Python, `pairs` is a list such as `[("king", "queen")]`.
    """
    scoring = Scoring(metric, center, min_score, max_distance)
    given, are_pairs = in_place_of_items(Items.of(items, options), "pairs", pairs)
    if all:
        require_no_items(given, "pairs" if are_pairs else None)
        _require_threshold(scoring)
    elif not are_pairs:
        reject_unused(
            {"min_score": min_score, "max_distance": max_distance},
            f"a matrix has every score. It goes with {option('pairs')} or {option('all', True)}",
        )
    given.check_available(source, has_default=all)
    table = table_of(source, options)
    if all or are_pairs:
        names = [name for side in _metadata_of_pairs(table) for name in side.names]
        chosen = Fields.of(fields, [*_PAIR_FIELDS, *names])
    else:
        names = MetadataFields.of(table, _MATRIX_FIELDS).names
        chosen = Fields.of(fields, [*_MATRIX_FIELDS, *names], vector="scores")
    mean = mean_row(table.matrix) if center else None

    def prepared(subjects: Subjects) -> Prepared:
        ready = Prepared.of(centred(subjects.vectors, mean), metric)
        if not ready.usable.all():
            warn(f"{subjects.unusable(table, ready.usable)}, which gives scores of NaN")
        return ready

    def given_pairs() -> Iterator[_Pairs]:
        for left, right in read_pairs(for_centring(table, center), given):
            scores = warn_of_overflow(prepared(left).scores(prepared(right)))
            kept = np.flatnonzero(scoring.keeps(scores))
            a, b = left.take(kept), right.take(kept)
            yield _Pairs(a.names(table), b.names(table), a.ids, b.ids, scores[kept])

    if all or are_pairs:
        found = _all_close_pairs(table, scoring, mean) if all else given_pairs()
        return PairsResult(table, scoring, chosen, stored_for_python(given, found))
    subjects = read_all_subjects(for_centring(table, center), given)
    are_sentences = bool(given.options.text)
    return SimilarityResult(table, scoring, chosen, subjects, prepared(subjects), are_sentences)


def _require_threshold(scoring: Scoring) -> None:
    if scoring.threshold is None:
        is_distance = scoring.metric == "euclidean"
        example = option("max_distance", 0.1) if is_distance else option("min_score", 0.97)
        raise EmbcliError(
            f"{option('all', True)} needs to know how close a pair must be",
            f"Add a threshold, such as {example}.",
        )


def _all_close_pairs(table: Table, scoring: Scoring, mean: Scores | None) -> Iterator[_Pairs]:
    from embcli.commands.similarity.close_pairs import close_pairs

    for found in close_pairs(table.matrix, scoring.metric, scoring.threshold or 0, mean):
        warn_of_overflow(found.scores)
        for start in range(0, len(found.scores), _PAIRS_PER_GRID):
            part = found.take(slice(start, start + _PAIRS_PER_GRID))
            a_ids, b_ids = part.first.tolist(), part.second.tolist()
            a, b = (names_of(table, ids, table.vocab.tokens.at(ids)) for ids in (a_ids, b_ids))
            yield _Pairs(a, b, a_ids, b_ids, part.scores)


def _metadata_of_pairs(table: Table) -> list[MetadataFields]:
    return [MetadataFields.of(table, _PAIR_FIELDS, prefix) for prefix in ("a_", "b_")]


def _stream(
    table: Table, scoring: "Scoring", grids: Iterable[Grid], total: int | None = None
) -> RowStream:
    below = if_random(table, "these scores mean nothing")
    return RowStream(grids, total, heading(table, scoring), below)


def _matrix_labels(table: Table, subjects: "Subjects", numbered: bool, view: View) -> Grid:
    """The names of the matrix's rows and columns, without the scores."""
    tokens = TokenColumn(subjects.tokens, table.vocab, subjects.ids)
    columns: dict[str, Column] = {"id": subjects.ids, "token": tokens}
    if not view.is_for_people:
        names = [name or "" for name in subjects.names(table).stored]
    elif numbered:
        # A sentence is too long for a column's heading, so the sentences are numbered.
        columns = {"seq": range(len(subjects)), "sentence": tokens}
        names = [str(place) for place in range(len(subjects))]
    else:
        names = subjects.labels(table)
    return Grid(columns, vector_names=names, vector_key="scores")
