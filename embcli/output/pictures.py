"""What `plot` hands over to be drawn. Nothing here needs matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids, Values


class Series(NamedTuple):
    """Points of one colour."""

    points: NDArray[np.float64]  # x and y
    labels: Sequence[str] = ()  # of the first points, the most important first
    # A leader's first point is the main one. A line joins its points.
    look: Literal["crowd", "plain", "leader", "line"] = "plain"
    name: str = ""  # in the legend


@dataclass(frozen=True)
class Scatter:
    title: str
    subtitle: str
    series: Sequence[Series]
    x_name: str
    y_name: str
    is_a_map: bool = False  # otherwise x is an ID
    linear_up_to: float | None = None  # past this, y is logarithmic

    @property
    def texts(self) -> list[str]:
        labels = (label for series in self.series for label in series.labels)
        return [self.subtitle, *labels, *(series.name for series in self.series if series.name)]


class Ticks(NamedTuple):
    name: str
    numbers: Ids  # of each row or column
    labels: Sequence[str] = ()  # shown in their place where they fit


@dataclass(frozen=True)
class Cells:
    """A matrix as colours."""

    title: str
    subtitle: str
    values: Values
    rows: Ticks
    columns: Ticks
    value_name: str
    is_square: bool = False

    @property
    def texts(self) -> list[str]:
        return [self.subtitle, *self.rows.labels]
