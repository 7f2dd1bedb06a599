"""The shape of the layers that `trace` and `train` put above a table."""

from collections.abc import Mapping
from math import prod
from typing import Annotated

from embcli.cli.declare import flag
from embcli.core.errors import EmbcliError
from embcli.core.tagger import TaggerShape

Bidirectional = Annotated[bool, flag("--bidirectional", "The LSTM also reads from the right.")]


def refuse_options(options: Mapping[str, object], why: str) -> None:
    """An error for the first of these options that was given."""
    for name, given in options.items():
        if given is not None and given is not False:
            raise EmbcliError(f"{name} can have no effect: {why}", f"Leave {name} out.")


def weight_count(shape: TaggerShape) -> int:
    return sum(map(prod, shape.tensor_shapes.values()))
