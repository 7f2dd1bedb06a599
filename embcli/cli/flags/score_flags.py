"""The options that say how two vectors are compared."""

from typing import Annotated

from embcli.cli.flags.declare import flag, real_number, value
from embcli.commands.shared.scoring import Metric
from embcli.core.frozen import frozen

Center = Annotated[bool, flag("--center", "Subtract the table's mean row from every vector.")]


@frozen
class ScoreFlags:
    SECTION = "Options"

    metric: Annotated[
        Metric, value("--metric", "NAME", "cosine, dot, or euclidean (a distance).")
    ] = "cosine"
    center: Center = False
    min_score: Annotated[
        float | None, real_number("--min-score", "Leave out rows with a lower score.")
    ] = None
    max_distance: Annotated[
        float | None,
        real_number("--max-distance", "With euclidean, leave out rows that are further away.", 0),
    ] = None
