"""An ONNX model's nodes, inputs and tensor headers. The field numbers are those of onnx.proto.

The `onnx` package is not used, because it loads every tensor's values to parse a file.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import NamedTuple

from embcli.core import limits
from embcli.core.errors import damaged
from embcli.formats.onnx.wire import Span, Wire
from embcli.storage.blob import Blob

_EXTERNAL = 1
INT64 = 7
_MOST_DIMENSIONS = 32
MOST_STEPS = 16  # between a tensor and its use; a damaged graph may have a cycle
_STANDARD_DOMAINS = ("", "ai.onnx", "com.microsoft")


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
        """The stored tensor that is this input, if nothing on the way changes it."""
        name, types = self.input(place), set[int]()
        for _ in range(MOST_STEPS):
            producer = self.graph.producer(name)
            if not isinstance(producer, Node):
                return producer if producer and types <= {producer.type_code} else None
            if producer.operator == "Cast":
                types.add(producer.integer("to", 0))
            elif producer.operator != "Identity":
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


class _Function(NamedTuple):
    """One of the model's local functions."""

    inputs: list[str]
    outputs: list[str]
    nodes: list[Span]
    defaults: list[Span]  # of its attributes


class _Call(NamedTuple):
    """A use of a local function. Its nodes join the caller's graph, with their values renamed."""

    prefix: str
    arguments: Mapping[str, str]
    attributes: Mapping[str, Span]

    def name(self, value: str) -> str:
        return self.arguments.get(value, value and self.prefix + value)


def read_graph(file: Blob) -> Graph:
    parser, graph = _Parser(file), None
    for number, value in parser.wire.fields(Span(0, file.size)):
        match number, value:
            case 7, Span() as span:
                graph = span
            case 25, Span() as span:
                parser.add_function(span)
    if graph is None:
        raise damaged(file.name, "it has no graph")
    return parser.graph(graph, None, _Call("", {}, {}), 0)


class _Parser:
    def __init__(self, file: Blob) -> None:
        self.wire, self._tensors_read, self._calls = Wire(file), 0, 0
        self._functions: dict[tuple[str, ...], _Function] = {}  # by domain, name and overload

    def add_function(self, message: Span) -> None:
        parts = self._parts(message)
        key = tuple(self._text(parts[number]) for number in (10, 1, 13))
        inputs, outputs = ([*map(self.wire.text, parts[number])] for number in (4, 5))
        self._functions[key] = _Function(inputs, outputs, parts[7], parts[11])

    def graph(self, message: Span, parent: Graph | None, call: _Call, depth: int) -> Graph:
        graph = Graph(parent)
        for number, value in self.wire.fields(message):
            match number, value:
                case 1, Span() as span:
                    self._add_node(span, graph, call, depth)
                case 5, Span() as span:
                    tensor = self._tensor(span)
                    tensor.name = call.name(tensor.name)
                    self._add_tensor(tensor, graph)
                case 11, Span() as span:
                    graph.inputs.add(call.name(self._text(self._parts(span)[1])))
                case 12, Span() as span:
                    graph.outputs.add(call.name(self._text(self._parts(span)[1])))
        return graph

    def _add_tensor(self, tensor: Tensor, graph: Graph) -> None:
        self._tensors_read += 1
        limits.TENSORS.check(self._tensors_read, self.wire.name)
        graph.tensors.append(tensor)
        graph.producers[tensor.name] = tensor

    def _add_node(self, message: Span, graph: Graph, call: _Call, depth: int) -> None:
        limits.ONNX_DEPTH.check(depth, self.wire.name)
        parts = self._parts(message)
        inputs, outputs = ([call.name(self.wire.text(each)) for each in parts[n]] for n in (1, 2))
        domain, operator, overload = (self._text(parts[number]) for number in (7, 4, 8))
        attributes = self._attributes(parts[5], call)
        if function := self._functions.get((domain, operator, overload)):
            self._calls += 1
            arguments = dict(zip(function.inputs, chain(inputs, repeat("")), strict=False))
            given = zip(function.outputs, outputs, strict=False)
            arguments |= {formal: actual for formal, actual in given if actual}
            attributes = self._attributes(function.defaults, call) | attributes
            inner = _Call(f"{operator}_{self._calls}/", arguments, attributes)
            for each in function.nodes:
                self._add_node(each, graph, inner, depth + 1)
            return
        operator = operator if domain in _STANDARD_DOMAINS else f"{domain}.{operator}"
        node = Node(operator, inputs, outputs, {}, graph)
        graph.nodes.append(node)
        graph.producers.update(dict.fromkeys(node.outputs, node))
        for name, attribute in attributes.items():
            self._add_attribute(name, attribute, node, call, depth)

    def _attributes(self, messages: list[Span], call: _Call) -> dict[str, Span]:
        """By name. Inside a function, an attribute may refer to one that its caller gave."""
        found = {}
        for message in messages:
            parts = self._parts(message)
            if value := call.attributes.get(self._text(parts[21])) if parts[21] else message:
                found[self._text(parts[1])] = value
        return found

    def _add_attribute(self, name: str, message: Span, node: Node, call: _Call, depth: int) -> None:
        integers = []
        for number, value in self.wire.fields(message):
            match number, value:
                case ((3 | 8), int() as integer):
                    integers.append(integer)
                case 8, Span() as span if name == "perm":
                    integers += self.wire.integers(span)
                case 5, Span() as span if node.operator == "Constant" and node.outputs:
                    tensor = self._tensor(span)
                    tensor.name = node.outputs[0]
                    self._add_constant(tensor, node.graph)
                case 6, Span() as span:
                    node.graph.subgraphs.append(self.graph(span, node.graph, call, depth + 1))
        node.attributes[name] = integers

    def _add_constant(self, tensor: Tensor, graph: Graph) -> None:
        """Most Constant nodes hold an axis, a shape or indices, and are not worth listing."""
        if len(tensor.shape) > 1 and tensor.type_code != INT64:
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
                    entry = self._parts(span)
                    place[self._text(entry[1])] = self._text(entry[2])
                case 14, _:
                    is_external = value == _EXTERNAL
        tensor.external = place if is_external else None
        return tensor

    def _parts(self, message: Span) -> defaultdict[int, list[Span]]:
        """The strings and the messages inside a message, by field number."""
        parts = defaultdict(list)
        for number, value in self.wire.fields(message):
            if isinstance(value, Span):
                parts[number].append(value)
        return parts

    def _text(self, spans: list[Span]) -> str:
        return self.wire.text(spans[-1]) if spans else ""
