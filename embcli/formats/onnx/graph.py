"""An ONNX model's nodes, inputs and tensor headers. The field numbers are those of onnx.proto.

The `onnx` package is not used, because it loads every tensor's values to parse a file.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from embcli.core import limits
from embcli.core.errors import damaged
from embcli.formats.onnx.wire import Span, Wire
from embcli.storage.blob import Blob

_EXTERNAL = 1
_INT64 = 7
_MOST_DIMENSIONS = 32
_MOST_CASTS = 16  # in a row; a damaged graph may have a cycle


@dataclass(eq=False)
class Tensor:
    name: str = ""
    shape: tuple[int, ...] = ()
    type_code: int = 0
    raw: Span | None = None  # little-endian values
    packed: Span | None = None  # one varint for each value
    external: dict[str, str] | None = None  # location, offset and length


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, list[int]]  # only those that hold integers
    graph: Graph

    def input(self, place: int) -> str:
        """An optional input that is left out has no name."""
        return self.inputs[place] if place < len(self.inputs) else ""

    def constant(self, place: int) -> Tensor | None:
        """The stored tensor that is this input, perhaps through casts."""
        name = self.input(place)
        for _ in range(_MOST_CASTS):
            producer = self.graph.producer(name)
            if not isinstance(producer, Node):
                return producer
            if producer.operator not in ("Identity", "Cast"):
                break
            name = producer.input(0)
        return None

    def integer(self, name: str, default: int) -> int:
        return (self.attributes.get(name) or [default])[0]


@dataclass(eq=False)
class Graph:
    """The model's graph, or a branch or loop inside it, which also sees its parent's values."""

    parent: Graph | None = None
    nodes: list[Node] = field(default_factory=list)
    inputs: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    tensors: list[Tensor] = field(default_factory=list)
    subgraphs: list[Graph] = field(default_factory=list)
    producers: dict[str, Node | Tensor] = field(default_factory=dict)

    def producer(self, value: str) -> Node | Tensor | None:
        """The node or the stored tensor that a value comes from. None for an input."""
        found = self.producers.get(value) if value else None
        return found or (self.parent.producer(value) if self.parent else None)

    def with_subgraphs(self) -> Iterator[Graph]:
        yield self
        for subgraph in self.subgraphs:
            yield from subgraph.with_subgraphs()


def read_graph(file: Blob) -> Graph:
    parser, graph = _Parser(file), None
    for number, value in parser.wire.fields(Span(0, file.size)):
        if number == 7 and isinstance(value, Span):
            graph = parser.graph(value, None, 0)
    if graph is None:
        raise damaged(file.name, "it has no graph")
    return graph


class _Parser:
    def __init__(self, file: Blob) -> None:
        self.wire, self._tensors_read = Wire(file), 0

    def graph(self, message: Span, parent: Graph | None, depth: int) -> Graph:
        limits.ONNX_DEPTH.check(depth, self.wire.name)
        graph = Graph(parent)
        for number, value in self.wire.fields(message):
            match number, value:
                case 1, Span() as span:
                    self._add_node(span, graph, depth)
                case 5, Span() as span:
                    self._add_tensor(self._tensor(span), graph)
                case 11, Span() as span:
                    graph.inputs.add(self._texts(span).get(1, ""))
                case 12, Span() as span:
                    graph.outputs.add(self._texts(span).get(1, ""))
        return graph

    def _add_tensor(self, tensor: Tensor, graph: Graph) -> None:
        self._tensors_read += 1
        limits.TENSORS.check(self._tensors_read, self.wire.name)
        graph.tensors.append(tensor)
        graph.producers[tensor.name] = tensor

    def _add_node(self, message: Span, graph: Graph, depth: int) -> None:
        texts: dict[int, list[str]] = {1: [], 2: [], 4: []}  # inputs, outputs, operator
        attributes = []
        for number, value in self.wire.fields(message):
            if number in texts and isinstance(value, Span):
                texts[number].append(self.wire.text(value))
            elif number == 5 and isinstance(value, Span):
                attributes.append(value)
        node = Node("".join(texts[4]), texts[1], texts[2], {}, graph)
        graph.nodes.append(node)
        graph.producers.update(dict.fromkeys(node.outputs, node))
        for attribute in attributes:
            self._add_attribute(attribute, node, depth)

    def _add_attribute(self, message: Span, node: Node, depth: int) -> None:
        name, integers = "", []
        for number, value in self.wire.fields(message):
            match number, value:
                case 1, Span() as span:
                    name = self.wire.text(span)
                case ((3 | 8), int() as integer):
                    integers.append(integer)
                case 8, Span() as span if name == "perm":
                    integers += self.wire.integers(span)
                case 5, Span() as span if node.operator == "Constant" and node.outputs:
                    tensor = self._tensor(span)
                    tensor.name = node.outputs[0]
                    self._add_constant(tensor, node.graph)
                case 6, Span() as span:
                    node.graph.subgraphs.append(self.graph(span, node.graph, depth + 1))
        node.attributes[name] = integers

    def _add_constant(self, tensor: Tensor, graph: Graph) -> None:
        """Most Constant nodes hold an axis, a shape or indices, and are not worth listing."""
        if len(tensor.shape) > 1 and tensor.type_code != _INT64:
            self._add_tensor(tensor, graph)
        else:
            graph.producers[tensor.name] = tensor

    def _tensor(self, message: Span) -> Tensor:
        tensor, place, is_external = Tensor(), {}, False
        for number, value in self.wire.fields(message):
            match number, value:
                case 1, _:
                    tensor.shape += tuple(self.wire.integers(value))
                    if len(tensor.shape) > _MOST_DIMENSIONS or min(tensor.shape, default=0) < 0:
                        raise damaged(self.wire.name, "a tensor has an impossible shape")
                case 2, int() as code:
                    tensor.type_code = code
                case 8, Span() as span:
                    tensor.name = self.wire.text(span)
                # Packed floats and doubles have the same bytes as raw data.
                case ((4 | 9 | 10), Span() as span):
                    tensor.raw = span
                case ((5 | 7 | 11), Span() as span):
                    tensor.packed = span
                case 13, Span() as span:
                    entry = self._texts(span, (1, 2))
                    place[entry.get(1, "")] = entry.get(2, "")
                case 14, _:
                    is_external = value == _EXTERNAL
        tensor.external = place if is_external else None
        return tensor

    def _texts(self, message: Span, numbers: tuple[int, ...] = (1,)) -> dict[int, str]:
        return {
            number: self.wire.text(value)
            for number, value in self.wire.fields(message)
            if number in numbers and isinstance(value, Span)
        }
