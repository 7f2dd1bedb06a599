"""The sizes and weights of the tagger's layers above the table."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from embcli.core.dtypes import Values
from embcli.core.wording import counted

MOST_LAYERS = 100


class TaggerShape(NamedTuple):
    dim: int
    tags: int
    layers: int
    bidirectional: bool

    @property
    def output_width(self) -> int:
        """The width of the LSTM's output: one vector for each direction, joined."""
        return self.dim * (2 if self.bidirectional else 1)

    @property
    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every weight above the table, by torch's name for it."""
        gates = 4 * self.dim
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in range(self.layers):
            for suffix in ("", "_reverse") if self.bidirectional else ("",):
                shapes |= {
                    f"lstm.weight_ih_l{layer}{suffix}": (
                        gates,
                        self.output_width if layer else self.dim,
                    ),
                    f"lstm.weight_hh_l{layer}{suffix}": (gates, self.dim),
                    f"lstm.bias_ih_l{layer}{suffix}": (gates,),
                    f"lstm.bias_hh_l{layer}{suffix}": (gates,),
                }
        return shapes | {
            "linear.weight": (self.tags, self.output_width),
            "linear.bias": (self.tags,),
        }

    @property
    def weight_count(self) -> int:
        return sum(map(prod, self.tensor_shapes.values()))

    def described(self, answer: str = "tag") -> str:
        ways = "both directions" if self.bidirectional else "one direction"
        return f"LSTM, {counted(self.layers, 'layer')}, {ways}, {counted(self.tags, answer)}"


class TrainedTagger(NamedTuple):
    shape: TaggerShape
    tag_names: Sequence[str]
    weights: Mapping[str, Values]
    guesses_next_word: bool = False  # Its tags are then words.
