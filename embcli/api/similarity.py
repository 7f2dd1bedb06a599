"""The scores of items against each other: as a matrix, or pair by pair."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embcli.analysis.lookup import spans
from embcli.analysis.scores import Prepared, Scores, centred, mean_row, scores_against
from embcli.api.calls import NonNegative, library_function
from embcli.api.items.given import Items, ItemsLike
from embcli.api.items.pairs import read_pairs
from embcli.api.items.subjects import (
    Subjects,
    for_centring,
    in_place_of_items,
    read_all_subjects,
    stored_for_python,
)
from embcli.api.items.written import ItemOptions
from embcli.api.opening import SourceLike, table_of
from embcli.api.results import RowsResult
from embcli.api.scoring import Metric, Scoring, warn_of_overflow
from embcli.core.errors import reject_unused
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.threads import ordered_map
from embcli.output.report import Grid, RowStream, View
from embcli.reports import similarity_report

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.api.keywords import ItemKeywords


class SimilarityRow(NamedTuple):
    id: int | None
    token: str | None  # or the sentence
    text: str | None
    token_hex: str | None
    scores: Scores  # against each item, in order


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


@dataclass(frozen=True, eq=False, repr=False)
class SimilarityResult(RowsResult[SimilarityRow]):
    """One row for each item, with its score against every item."""

    row_type = SimilarityRow

    _table: Table
    _scoring: Scoring
    _subjects: Subjects
    _prepared: Prepared
    _are_sentences: bool

    @property
    def scores(self) -> Scores:
        """The whole matrix, items x items."""
        return self._stacked_vectors() if len(self._subjects) else np.empty((0, 0))

    def render(self, view: View) -> RowStream:
        prepared, count = self._prepared, len(self._subjects)
        labels = similarity_report.matrix_labels(
            self._table, self._subjects, self._are_sentences, view
        )

        def rows(span: slice) -> Grid:
            ones = (prepared.take(slice(at, at + 1)) for at in range(span.start, span.stop))
            scores = [scores_against(one, prepared) for one in ones]
            return replace(
                labels[span], vectors=warn_of_overflow(np.array(scores)) if count else None
            )

        grids = ordered_map(rows, spans(count, 8 * count))
        return similarity_report.stream(self._table, self._scoring, grids, count)


@dataclass(frozen=True, eq=False, repr=False)
class PairsResult(RowsResult[ScoredPair]):
    """One row for each pair."""

    row_type = ScoredPair

    _table: Table
    _scoring: Scoring
    _pairs: Iterable[Grid]

    def render(self, view: View) -> RowStream:
        return similarity_report.stream(self._table, self._scoring, self._pairs)


@library_function(ItemOptions, OpenOptions)
def similarity(
    source: SourceLike,
    items: ItemsLike = None,
    *,
    pairs: Any = None,
    metric: Metric = "cosine",
    center: bool = False,
    min_score: float | None = None,
    max_distance: NonNegative | None = None,
    **options: "Unpack[ItemKeywords]",
) -> SimilarityResult | PairsResult:
    """Score every item against every other, or only the `pairs`, such as `[("king", "queen")]`.

    `min_score` and `max_distance` leave out the pairs that are less alike.
    """
    scoring = Scoring(metric, center, min_score, max_distance)
    given, are_pairs = in_place_of_items(Items.of(items, options), "pairs", pairs)
    if not are_pairs:
        reject_unused(
            {"min_score": min_score, "max_distance": max_distance},
            f"a matrix has every score. It applies to {option('pairs')}",
        )
    given.check_available(source)
    table = table_of(source, options)
    mean = mean_row(table.matrix) if center else None

    def prepared(subjects: Subjects) -> Prepared:
        ready = Prepared.of(centred(subjects.vectors, mean), metric)
        if not ready.usable.all():
            warn(f"{subjects.unusable(table, ready.usable)}, which gives scores of NaN")
        return ready

    def scored_pairs() -> Iterator[Grid]:
        for left, right in read_pairs(for_centring(table, center), given):
            scores = warn_of_overflow(prepared(left).scores(prepared(right)))
            kept = np.flatnonzero(scoring.keeps(scores))
            yield similarity_report.pairs(table, left.take(kept), right.take(kept), scores[kept])
        nothing = Subjects.joined(table, [])
        yield similarity_report.pairs(table, nothing, nothing, np.empty(0))

    if are_pairs:
        return PairsResult(table, scoring, stored_for_python(given, scored_pairs()))
    subjects = read_all_subjects(for_centring(table, center), given)
    return SimilarityResult(table, scoring, subjects, prepared(subjects), bool(given.options.text))
