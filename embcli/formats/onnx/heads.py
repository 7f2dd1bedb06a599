"""Find the linear layers whose results are a graph's outputs. An output head is one of these."""

from collections.abc import Iterator
from typing import NamedTuple

from embcli.formats.onnx.graph import Graph, Node, Tensor

# What may come between a head and the output: a bias, a scale, a soft cap or a softmax.
_KEEPS_LOGITS = {
    **dict.fromkeys(("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Slice"), (0,)),
    **dict.fromkeys(("Div", "Tanh", "Softmax", "LogSoftmax"), (0,)),
    **dict.fromkeys(("Add", "Mul"), (0, 1)),
}


class OutputLayer(NamedTuple):
    weights: Tensor
    is_transposed: bool  # whether it is stored with a column, not a row, for each output

    @property
    def outputs(self) -> int:
        return self.weights.shape[self.is_transposed]


def find_output_layers(model: Graph) -> Iterator[OutputLayer]:
    for graph in model.with_subgraphs():
        # Nodes come in running order, so one pass backwards follows each output to its source.
        leading_out = set(graph.outputs)
        for node in reversed(graph.nodes):
            if leading_out.isdisjoint(node.outputs):
                continue
            if layer := _linear_layer(node):
                yield layer
            leading_out.update(map(node.input, _KEEPS_LOGITS.get(node.operator, ())))


def _linear_layer(node: Node) -> OutputLayer | None:
    if node.operator not in ("MatMul", "Gemm"):
        return None
    weights, is_transposed = node.constant(1), not node.integer("transB", 0)
    producer = node.graph.producer(node.input(1))
    if isinstance(producer, Node) and producer.operator == "Transpose":
        weights = producer.constant(0)
        is_transposed ^= producer.attributes.get("perm") != [0, 1]
    return OutputLayer(weights, is_transposed) if weights and len(weights.shape) == 2 else None
