"""How `neighbors` and `similarity` compare two vectors, keep scores, and introduce them."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.scores import Metric, Scores
from embcli.commands.shared.describe import table_summary
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import Option
from embcli.core.table import Table
from embcli.output.report import Facts, Section

MetricName = Annotated[Metric, Option("cosine, dot, or euclidean (a distance).")]
Center = Annotated[bool, Option("Subtract the table's mean row from every vector.")]
MinScore = Annotated[float | None, Option("Leave out rows with a lower score.")]
MaxDistance = Annotated[
    float | None, Option("With euclidean, leave out rows that are further away.", least=0)
]


@dataclass(frozen=True)
class Scoring:
    metric: Metric
    center: bool
    min_score: float | None
    max_distance: float | None

    def __post_init__(self) -> None:
        is_distance = self.metric == "euclidean"
        if is_distance and self.center:
            raise EmbcliError(
                f"{option('center', True)} can have no effect on a distance", "Leave it out."
            )
        if is_distance and self.min_score is not None:
            raise EmbcliError(
                f"{option('min_score')} makes no sense for a distance",
                f"Use {option('max_distance')}.",
            )
        if not is_distance and self.max_distance is not None:
            raise EmbcliError(
                f"{option('max_distance')} needs {option('metric', 'euclidean')}",
                f"Or use {option('min_score')}.",
            )

    @property
    def threshold(self) -> float | None:
        """The worst score that is kept."""
        return self.max_distance if self.metric == "euclidean" else self.min_score

    def keeps(self, scores: Scores) -> NDArray[np.bool_]:
        if self.threshold is None:
            return np.ones(scores.shape, bool)
        return scores <= self.threshold if self.metric == "euclidean" else scores >= self.threshold


def warn_of_overflow(scores: Scores) -> Scores:
    if np.isinf(scores).any():
        warn("some scores are too large for float64, and are given as infinity")
    return scores


def heading(table: Table, scoring: Scoring, terms: str = "") -> list[Section]:
    score = {"dot": "dot product", "euclidean": "distance"}.get(scoring.metric, scoring.metric)
    facts = {
        "table": table_summary(table),
        "score": f"{score}, with the mean row taken away" if scoring.center else score,
    }
    return [Facts(facts | ({"query": f"each item {terms}"} if terms else {}))]


def if_random(table: Table, consequence: str) -> list[Section]:
    if not table.is_fresh:
        return []
    return [
        f"This table is random and untrained, so {consequence}. "
        "For a small trained table, use sample:vectors."
    ]
