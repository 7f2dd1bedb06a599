"""What `plot` hands over to be drawn. Nothing here needs matplotlib."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids, Values

Look = Literal[
    "crowd",  # grey, in the background
    "plain",  # highlighted in a colour
    "leader",  # highlighted, with a larger dot for the first point
    "line",  # joined by a line
    "category",  # one value of a column
    "scale",  # coloured by `values`
    "faint",  # no value in the column
]


class Unit(NamedTuple):
    """The power of ten that an axis counts in. matplotlib fails near the limits of float64."""

    size: float = 1.0

    @classmethod
    def for_values_near(cls, magnitude: float) -> "Unit":
        if not magnitude or 1e-100 < magnitude < 1e100:
            return cls()
        return cls(10.0 ** math.floor(math.log10(min(max(magnitude, 1e-315), 1e308))))

    def named(self, axis: str) -> str:
        return axis if self.size == 1 else f"{axis}, in units of {self.size:.0e}"


class Series(NamedTuple):
    """Points of one colour, or of colours that stand for numbers or dates."""

    points: NDArray[np.float64]  # x and y
    labels: Sequence[str] = ()  # of the first points, the most important first
    look: Look = "plain"
    name: str = ""  # in the legend
    values: NDArray[np.float64] | NDArray[np.datetime64] | None = None
    has_dots: bool = True  # False if it only labels points that another series draws


@dataclass(frozen=True)
class Scatter:
    title: str
    subtitle: str
    series: Sequence[Series]
    x_name: str
    y_name: str
    is_a_map: bool = False  # otherwise x is an ID
    linear_up_to: float | None = None  # past this, y is logarithmic
    legend_title: str | None = None  # the column that the colours stand for

    @property
    def texts(self) -> list[str]:
        labels = (label for series in self.series for label in series.labels)
        names = (series.name for series in self.series if series.name)
        return [self.subtitle, self.legend_title or "", *labels, *names]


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
