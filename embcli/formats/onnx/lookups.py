"""Find the stored tensors whose rows a graph selects by its input, and how they are scaled."""

from collections.abc import Iterator
from typing import NamedTuple

from embcli.formats.onnx.graph import Graph, Node, Tensor

# For each operator, the inputs whose IDs pass on to its output, perhaps reshaped, offset or
# clipped.
_HANDS_ON_IDS = {
    **dict.fromkeys(("Identity", "Cast", "CastLike", "Clip", "Slice", "Split", "Pad"), (0,)),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"), (0,)),
    **dict.fromkeys(("Gather", "Mod"), (0,)),
    **dict.fromkeys(("Add", "Sub", "Mul", "Min", "Max", "Concat"), (0, 1)),
    "Where": (1, 2),
}


class Scaling(NamedTuple):
    """A value is (code - zero point) x scale. `block` values along `axis` share a scale."""

    scale: Tensor | None  # None where the graph computes it
    zero_point: Tensor | None
    axis: int = 0
    block: int = 0  # 0: one scale for the tensor, or one for each index of `axis`
    # Set where each uint8 holds several codes. Their zero point is then mid-range by default.
    packed_bits: int | None = None


class Lookup(NamedTuple):
    table: Tensor
    model_input: str | None  # None where the IDs are computed, as positions usually are
    scaling: Scaling | None = None
    transposed_as: str | None = None  # the value's name, where the table is stored transposed


def find_lookups(model: Graph) -> Iterator[Lookup]:
    nodes = [node for graph in model.with_subgraphs() for node in graph.nodes]
    dequantisers = {
        (node.graph, node.input(0)): node for node in nodes if node.operator == "DequantizeLinear"
    }
    origins = _inputs_handed_on(model, nodes)
    for node in nodes:
        for lookup, ids in _lookups_by(node, dequantisers):
            if lookup and len(lookup.table.shape) == 2:
                yield lookup._replace(model_input=origins.get(ids))


def find_scalings(model: Graph) -> dict[Tensor, Scaling]:
    """Each stored tensor that goes straight into a DequantizeLinear."""
    return {
        codes: _linear_scaling(node)
        for graph in model.with_subgraphs()
        for node in graph.nodes
        if node.operator == "DequantizeLinear" and (codes := node.constant(0))
    }


def _inputs_handed_on(model: Graph, nodes: list[Node]) -> dict[str, str]:
    """Each value that holds a model input's IDs, with that input. Nodes come in running order."""
    origins = {name: name for name in model.inputs if name not in model.producers}
    for node in nodes:
        handed = (node.input(place) for place in _HANDS_ON_IDS.get(node.operator, ()))
        if origin := next(filter(None, map(origins.get, handed)), None):
            origins.update(dict.fromkeys(filter(None, node.outputs), origin))
    return origins


def _lookups_by(
    node: Node, dequantisers: dict[tuple[Graph, str], Node]
) -> Iterator[tuple[Lookup | None, str]]:
    """Each table that the node reads, with the value that holds its IDs."""
    if node.operator == "Gather" and node.integer("axis", 0) in (0, -2):
        after = dequantisers.get((node.graph, "".join(node.outputs[:1])))
        yield _gathered(node, after), node.input(1)
    # The rest are ONNX Runtime's own operators, which its optimiser and quantisers write.
    elif node.operator == "GatherBlockQuantized" and node.integer("gather_axis", 0) in (0, -2):
        axis, block = node.integer("quantize_axis", 1), node.integer("block_size", 128)
        scaling = _scaling(node, 2, 3)._replace(
            axis=axis, block=block, packed_bits=node.integer("bits", 4)
        )
        yield _stored(node, 0, scaling), node.input(1)
    elif node.operator == "EmbedLayerNormalization":
        for table, ids in ((2, node.input(0)), (3, ""), (4, "")):
            yield _stored(node, table), ids
    elif node.operator == "QEmbedLayerNormalization":
        for table, ids in ((2, node.input(0)), (3, ""), (4, "")):
            yield _stored(node, table, _scaling(node, table + 6, table + 11)), ids


def _gathered(gather: Node, after: Node | None) -> Lookup | None:
    if table := gather.constant(0):
        scaling = after and _linear_scaling(after)
        # After the Gather, `axis` also counts the batch's dimensions, so accept only one scale.
        if scaling and scaling.scale and scaling.scale.shape not in ((), (1,)):
            scaling = scaling._replace(scale=None)
        return Lookup(table, None, scaling)
    producer = gather.graph.producer(gather.input(0))
    if not isinstance(producer, Node):
        return None
    if producer.operator == "DequantizeLinear":
        return _stored(producer, 0, _linear_scaling(producer))
    if producer.operator == "Transpose" and producer.attributes.get("perm") != [0, 1]:
        stored = _stored(producer, 0)
        return stored and stored._replace(transposed_as=gather.input(0))
    return None


def _stored(node: Node, place: int, scaling: Scaling | None = None) -> Lookup | None:
    table = node.constant(place)
    return Lookup(table, None, scaling) if table else None


def _linear_scaling(node: Node) -> Scaling:
    return _scaling(node, 1, 2)._replace(
        axis=node.integer("axis", 1), block=node.integer("block_size", 0)
    )


def _scaling(node: Node, scale_place: int, zero_point_place: int) -> Scaling:
    zero_point = node.constant(zero_point_place)
    is_known = zero_point or not node.input(zero_point_place)
    return Scaling(node.constant(scale_place) if is_known else None, zero_point)
