"""Find the tables that a graph looks up and its output layers, with every step on the way.

Between a stored tensor and the `Gather` that reads it may lie casts, a transposition and
quantisation. Any other operator is recorded as unknown, so that the table is refused.
"""

from collections.abc import Iterator
from math import prod
from typing import Literal, NamedTuple

from embcli.formats.onnx.graph import INT64, MOST_STEPS, Graph, Node, Tensor

# For each operator, the inputs whose IDs pass on to its output, perhaps reshaped or clipped.
_PASSES_IDS = {
    **dict.fromkeys(("Identity", "Cast", "CastLike", "Clip", "Slice", "Split", "Pad"), (0,)),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"), (0,)),
    **dict.fromkeys(("Min", "Max", "Concat"), (0, 1)),
    "Gather": (0,),
    "Where": (1, 2),
}
_CHANGES_IDS = {"Add": (0, 1), "Sub": (0, 1), "Mul": (0, 1), "Div": (0,), "Mod": (0,)}
# What may come between a head and the output: a bias, a scale, a soft cap or a softmax.
_PASSES_LOGITS = {
    **dict.fromkeys(("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Slice"), (0,)),
    **dict.fromkeys(("Div", "Tanh", "Softmax", "LogSoftmax"), (0,)),
    **dict.fromkeys(("Add", "Mul"), (0, 1)),
}
_LINEAR_QUANTISATION = ("QuantizeLinear", "DequantizeLinear")


class Cast(NamedTuple):
    type_code: int


class Scaling(NamedTuple):
    """A value is (code - zero point) x scale. `block` values along `axis` share a scale."""

    direction: Literal["quantise", "dequantise"]
    scale: Tensor | None  # None where the graph computes it
    zero_point: Tensor | None
    axis: int = 0
    block: int = 0  # 0: one scale for the tensor, or one for each index of `axis`
    # Set where each uint8 holds several codes. Their zero point is then mid-range by default.
    packed_bits: int | None = None
    output_type: int = 0  # 0: that of the zero point for codes, and that of the scale for values


class Weights(NamedTuple):
    """A stored tensor as the graph uses it."""

    tensor: Tensor
    is_transposed: bool = False  # before the steps
    steps: tuple[Cast | Scaling, ...] = ()
    unknown_operator: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape[:: -1 if self.is_transposed else 1]

    @property
    def scalings(self) -> list[Scaling]:
        return [step for step in self.steps if isinstance(step, Scaling)]

    def then(self, step: Cast | Scaling) -> "Weights":
        if len(self.steps) > MOST_STEPS:
            return self.after_unknown("a long chain of operators")
        return self._replace(steps=(*self.steps, step))

    def transposed(self) -> "Weights":
        if self.scalings:
            return self.after_unknown("a transposition after its quantisation")
        return self._replace(is_transposed=not self.is_transposed)

    def after_unknown(self, operator: str) -> "Weights":
        return self._replace(unknown_operator=self.unknown_operator or operator)


class InputIds(NamedTuple):
    model_input: str
    changed_by: str | None = None  # an operator that gives every ID another number


class Lookup(NamedTuple):
    table: Weights
    ids: InputIds | None  # None where the IDs are computed, as positions usually are
    value_name: str  # of the input of the node that looks it up


class DataFlow:
    """Where each value comes from. Nodes come in running order, so one pass is enough."""

    def __init__(self, model: Graph) -> None:
        self._model = model
        self._nodes = [node for graph in model.with_subgraphs() for node in graph.nodes]
        self._ids = {name: InputIds(name) for name in model.inputs if name not in model.producers}
        # The values that are computed from stored tensors alone.
        self._computed: dict[tuple[Graph, str], Weights | None] = {}
        for node in self._nodes:
            if ids := self._ids_from(node):
                self._ids.update(dict.fromkeys(filter(None, node.outputs), ids))
            if all(self._is_known(node, name) for name in node.inputs):
                result = self._result(node)
                if result or not ids:
                    self._computed |= {(node.graph, output): result for output in node.outputs}

    def lookups(self) -> Iterator[Lookup]:
        dequantisers = {
            (node.graph, node.input(0)): node
            for node in self._nodes
            if node.operator == "DequantizeLinear"
        }
        for node in self._nodes:
            after = dequantisers.get((node.graph, "".join(node.outputs[:1])))
            for table, ids in self._lookups_by(node, after):
                is_by_input = ids in self._ids
                if table and (len(table.shape) == 2 or (table.unknown_operator and is_by_input)):
                    yield Lookup(
                        table, self._ids.get(ids), node.input(0 if "Gather" in node.operator else 2)
                    )

    def dequantised(self) -> Iterator[Weights]:
        """Each stored matrix of codes that goes into a DequantizeLinear."""
        for node in self._nodes:
            codes = node.constant(0) if node.operator == "DequantizeLinear" else None
            if codes and len(codes.shape) == 2:
                yield Weights(codes).then(_linear_scaling(node))

    def output_layers(self) -> Iterator[Weights]:
        """The linear layers that give the graph's outputs, each with a row for each output."""
        for graph in self._model.with_subgraphs():
            leading_out = set(graph.outputs)
            for node in reversed(graph.nodes):
                if leading_out.isdisjoint(node.outputs):
                    continue
                leading_out.update(map(node.input, _PASSES_LOGITS.get(node.operator, ())))
                layer = self._weights(node, 1) if node.operator in ("MatMul", "Gemm") else None
                if layer and len(layer.shape) == 2 and not layer.scalings:
                    yield layer if node.integer("transB", 0) else layer.transposed()

    def _ids_from(self, node: Node) -> InputIds | None:
        places = _PASSES_IDS.get(node.operator) or _CHANGES_IDS.get(node.operator, ())
        given = [ids for place in places if (ids := self._ids.get(node.input(place)))]
        if given and node.operator in _CHANGES_IDS:
            return given[0]._replace(changed_by=node.operator)
        # Exporters wrap negative IDs with a Where, whose other branch has the IDs as they are.
        return min(given, key=lambda ids: ids.changed_by is not None, default=None)

    def _is_known(self, node: Node, name: str) -> bool:
        producer = node.graph.producer(name)
        if isinstance(producer, Node):
            return (producer.graph, name) in self._computed
        # An input that is no list of IDs, such as a factor, still leaves a table a table.
        return producer is not None or not name or node.operator in ("Add", "Mul", "Div", "Sub")

    def _weights(self, node: Node, place: int) -> Weights | None:
        producer = node.graph.producer(node.input(place))
        if isinstance(producer, Node):
            return self._computed.get((producer.graph, node.input(place)))
        return Weights(producer) if producer else None

    def _result(self, node: Node) -> Weights | None:
        first = self._weights(node, 0)
        match node.operator:
            case "Shape" | "Size":
                return None
            case "Identity":
                return first
            case "Cast" if first:
                return first.then(Cast(node.integer("to", 0)))
            case "Transpose" if first and len(first.shape) == 2:
                return first if node.attributes.get("perm") == [0, 1] else first.transposed()
            case operator if first and operator in _LINEAR_QUANTISATION:
                return first.then(_linear_scaling(node))
        given = filter(None, (self._weights(node, place) for place in range(len(node.inputs))))
        largest = max(given, key=lambda each: prod(each.shape), default=None)
        is_table = largest and largest.shape and largest.tensor.type_code != INT64
        return largest.after_unknown(node.operator) if largest and is_table else None

    def _lookups_by(self, node: Node, after: Node | None) -> Iterator[tuple[Weights | None, str]]:
        """Each table that the node reads, with the value that holds its IDs."""

        def table(place: int, scaling: Scaling | None = None) -> Weights | None:
            found = self._weights(node, place)
            return found.then(scaling) if found and scaling else found

        if node.operator in ("Gather", "GatherND"):
            scaling = after and _linear_scaling(after)
            # After the Gather, `axis` also counts the batch's dimensions, so accept only one scale.
            if scaling and scaling.scale and scaling.scale.shape not in ((), (1,)):
                scaling = scaling._replace(scale=None)
            found = table(0)
            if found and node.integer("axis", 0) in (1, -1):
                found = found.transposed() if node.input(1) in self._ids else None
            if found and node.integer("batch_dims", 0):
                found = found.after_unknown("GatherND with batch_dims")
            yield found.then(scaling) if found and scaling else found, node.input(1)
        # The rest are ONNX Runtime's own operators, which its optimiser and quantisers write.
        elif node.operator == "GatherBlockQuantized":
            axis, block = node.integer("quantize_axis", 1), node.integer("block_size", 128)
            bits = node.integer("bits", 4)
            found = table(
                0, _scaling(node, 2, 3)._replace(axis=axis, block=block, packed_bits=bits)
            )
            by_columns = node.integer("gather_axis", 0) not in (0, -2)
            yield found.transposed() if found and by_columns else found, node.input(1)
        elif node.operator in ("EmbedLayerNormalization", "QEmbedLayerNormalization"):
            for place, ids in ((2, node.input(0)), (3, ""), (4, "")):
                is_quantised = node.operator.startswith("Q")
                yield (
                    table(place, _scaling(node, place + 6, place + 11) if is_quantised else None),
                    ids,
                )


def _linear_scaling(node: Node) -> Scaling:
    scaling = _scaling(node, 1, 2)._replace(
        direction="quantise" if node.operator == "QuantizeLinear" else "dequantise",
        axis=node.integer("axis", 1),
        block=node.integer("block_size", 0),
        output_type=node.integer("output_dtype", 0),
    )
    is_usual = scaling.scale and node.integer("precision", 0) in (0, scaling.scale.type_code)
    return scaling if is_usual else scaling._replace(scale=None)


def _scaling(node: Node, scale_place: int, zero_point_place: int) -> Scaling:
    zero_point = node.constant(zero_point_place)
    is_known = zero_point or not node.input(zero_point_place)
    return Scaling("dequantise", node.constant(scale_place) if is_known else None, zero_point)
