"""The weights that turn an image into a sequence of vectors."""

from typing import NamedTuple

from embcli.core.dtypes import Values


class Positions(NamedTuple):
    leading: Values  # of the class token and its like: none, or one row for each
    grid: Values  # rows x columns x dim
    antialias: bool = False  # when it is resized


class PatchWeights(NamedTuple):
    kernel: Values  # dim x channels x patch height x patch width
    bias: Values | None
    leading: Values  # the class token, and any others that go before the patches
    registers: Values  # tokens that join after the positions are added
    positions: Positions | None
