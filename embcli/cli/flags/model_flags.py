"""The shape of the layers that `trace` and `train` put above a table."""

from math import prod
from typing import Annotated

from embcli.cli.flags.declare import flag
from embcli.core.tagger import TaggerShape

Bidirectional = Annotated[bool, flag("--bidirectional", "The LSTM also reads from the right.")]


def weight_count(shape: TaggerShape) -> int:
    return sum(map(prod, shape.tensor_shapes.values()))
