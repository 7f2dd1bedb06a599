"""An ONNX model as a source. Its token table is the one that a Gather on its input reads."""

import re
from collections.abc import Iterable
from functools import partial
from typing import NoReturn

from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix
from embcli.core.options import OpenOptions
from embcli.formats.onnx import scaled
from embcli.formats.onnx.graph import Graph, Tensor, read_graph
from embcli.formats.onnx.heads import OutputLayer, find_output_layers
from embcli.formats.onnx.lookups import Lookup, Scaling, find_lookups, find_scalings
from embcli.formats.onnx.values import TensorStore, dtype_of, stored_size
from embcli.storage.blob import Blob

# Inputs that go with the tokens, such as `token_type_ids`, `position_ids` and a speaker's `sid`.
_SIDE_INPUT = (
    r"(?i)(?:\w+_)?(?:type|position|segment|mask|speaker|sid|lang|language)"
    r"(?:_?ids?|s)?(?:[:.]\d+)?"
)
_CODES = r"u?int[248]|float[48]\w+"


def read(file: Blob, options: OpenOptions) -> Contents:
    model, store = read_graph(file), TensorStore(file)
    lookups = list(find_lookups(model))
    scalings = find_scalings(model) | {each.table: each.scaling for each in lookups if each.scaling}
    scalings = {tensor: each for tensor, each in scalings.items() if len(tensor.shape) == 2}
    factors = {part for each in scalings.values() for part in (each.scale, each.zero_point)}
    tables = {lookup.table: lookup for lookup in lookups}
    by_input = [each for each in lookups if each.model_input]
    by_tokens = [each for each in by_input if not re.fullmatch(_SIDE_INPUT, str(each.model_input))]
    heads = _heads(model, by_tokens)
    transposed = {each.table for each in tables.values() if each.transposed_as}
    transposed |= {each.weights for each in heads if each.is_transposed} - tables.keys()

    tensors: dict[str, StoredTensor] = {}
    names: dict[Tensor, str] = {}
    for tensor in (tensor for graph in model.with_subgraphs() for tensor in graph.tensors):
        if tensor in factors or dtype_of(tensor) == "string":
            continue
        lookup, scaling = tables.get(tensor), scalings.get(tensor)
        name = _name(tensor, lookup, scaling)
        # The two branches of an If may use one name for different tensors.
        names[tensor] = name = f"{name}#{len(tensors)}" if name in tensors else name
        tensors[name] = _stored_tensor(
            store, tensor, lookup, scaling, tensor in transposed, options
        )
    if not tensors:
        raise _no_weights(file.name)

    def names_of(found: Iterable[Tensor]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names[tensor] for tensor in found if tensor in names))

    looked_up = names_of(each.table for each in by_tokens)
    return Contents(
        "onnx",
        tensors,
        token_tensor=looked_up[0] if len(looked_up) == 1 else None,
        looked_up=looked_up,
        heads=names_of(each.weights for each in heads),
    )


def _heads(model: Graph, by_tokens: list[Lookup]) -> list[OutputLayer]:
    """The last layers that have an output for each row of a token table."""
    shapes = [each.table.shape[:: -1 if each.transposed_as else 1] for each in by_tokens]
    # Where a table is square, a layer that only gives hidden states has that many outputs too.
    sizes = {rows for rows, width in shapes if rows != width}
    return [layer for layer in find_output_layers(model) if layer.outputs in sizes]


def _no_weights(name: str) -> EmbcliError:
    return EmbcliError(
        f"{name} is an ONNX model with no weights in it",
        "Export it again with its parameters: export_params=True in torch.",
    )


def _name(tensor: Tensor, lookup: Lookup | None, scaling: Scaling | None) -> str:
    if lookup and lookup.transposed_as:
        return lookup.transposed_as
    # Decoded, it goes by its name from before ONNX Runtime's quantiser added a suffix.
    return re.sub(r"(?<=.)_(?:quantized|Q[48])$", "", tensor.name) if scaling else tensor.name


def _stored_tensor(
    store: TensorStore,
    tensor: Tensor,
    lookup: Lookup | None,
    scaling: Scaling | None,
    is_transposed: bool,
    options: OpenOptions,
) -> StoredTensor:
    shape, dtype, size = tensor.shape, dtype_of(tensor), stored_size(tensor)
    if scaling and not is_transposed:
        parts = filter(None, (scaling.scale, scaling.zero_point))
        return StoredTensor(
            scaled.scaled_shape(tensor, scaling),
            scaled.scaled_dtype(tensor, scaling),
            size + sum(map(stored_size, parts)),
            partial(scaled.scaled_matrix, store, tensor, scaling),
        )
    if (len(shape) > 1 and re.fullmatch(_CODES, dtype)) or (lookup and "int" in dtype):
        return StoredTensor(shape, dtype, size, partial(_refuse_codes, store, tensor))
    if is_transposed:
        return StoredTensor(shape[::-1], dtype, size, partial(_transposed, store, tensor, options))
    in_place = partial(store.stored_bytes, tensor) if size and not tensor.packed else None
    return StoredTensor(shape, dtype, size, partial(store.matrix, tensor), in_place)


def _refuse_codes(store: TensorStore, tensor: Tensor) -> NoReturn:
    raise scaled.not_decodable(store, tensor)


def _transposed(store: TensorStore, tensor: Tensor, options: OpenOptions) -> Matrix:
    from embcli.formats.arrays.strided import StridedLayout, tensor_matrix

    width, rows = tensor.shape
    layout = StridedLayout(dtype_of(tensor), (rows, width), (1, rows))
    return tensor_matrix(store.stored_bytes(tensor), layout, options.no_cache)
