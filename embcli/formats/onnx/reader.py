"""An ONNX model as a source. Its token table is the one that a Gather on its input reads."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NoReturn

from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.formats.onnx.graph import Tensor, read_graph
from embcli.formats.onnx.lookups import DataFlow, Lookup, Weights
from embcli.formats.onnx.steps import stored_tensor
from embcli.formats.onnx.values import TensorStore, dtype_of
from embcli.storage.blob import Blob

# Inputs that go with the tokens, such as `token_type_ids`, `position_ids` and a speaker's `sid`.
_SIDE_INPUT = (
    r"(?i)(?:\w+_)?(?:type|position|segment|mask|speaker|sid|lang|language)"
    r"(?:_?ids?|s)?(?:[:.]\d+)?"
)


def read(file: Blob, options: OpenOptions) -> Contents:
    model, store = read_graph(file), TensorStore(file)
    flow = DataFlow(model)
    lookups = list(flow.lookups())
    by_tokens = [
        each for each in lookups if each.ids and not re.fullmatch(_SIDE_INPUT, each.ids.model_input)
    ]
    heads, tables = _heads(flow, by_tokens), {each.table: each for each in lookups}
    # A tensor is listed once for each way in which the graph uses it.
    uses: dict[Tensor, dict[Weights, None]] = {}
    for weights in (*(each.table for each in (*by_tokens, *lookups)), *heads):
        uses.setdefault(weights.tensor, {})[weights] = None
    for weights in flow.dequantised():
        uses.setdefault(weights.tensor, {weights: None})
    scalings = [scaling for each in uses.values() for use in each for scaling in use.scalings]
    factors = {part for each in scalings for part in (each.scale, each.zero_point)}

    tensors: dict[str, StoredTensor] = {}
    names: dict[Weights, str] = {}
    for tensor in (tensor for graph in model.with_subgraphs() for tensor in graph.tensors):
        if tensor in factors or dtype_of(tensor) == "string":
            continue
        for weights in uses.get(tensor, [Weights(tensor)]):
            name = _name(weights, tables.get(weights))
            # The two branches of an If may use one name for different tensors.
            names[weights] = name = f"{name}#{len(tensors)}" if name in tensors else name
            tensors[name] = stored_tensor(store, weights, weights in tables, options.no_cache)
    if not tensors:
        raise EmbcliError(
            f"{file.name} is an ONNX model with no weights in it",
            "Export it again with its parameters: export_params=True in torch.",
        )

    def names_of(found: Iterable[Weights]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names[weights] for weights in found if weights in names))

    looked_up = names_of(each.table for each in by_tokens)
    changes = [each.ids and each.ids.changed_by for each in by_tokens]
    if len(looked_up) == 1 and all(changes):
        refuse = partial(_refuse_changed_ids, file.name, looked_up[0], str(changes[0]))
        by_id = f"{looked_up[0]} by input ID"
        tensors[by_id] = replace(tensors[looked_up[0]], open=refuse, open_bytes=None)
        looked_up = (by_id,)
    return Contents(
        "onnx",
        tensors,
        token_tensor=looked_up[0] if len(looked_up) == 1 else None,
        looked_up=looked_up,
        heads=names_of(heads),
    )


def _heads(flow: DataFlow, by_tokens: list[Lookup]) -> list[Weights]:
    """The last layers that have an output for each row of a token table."""
    shapes = [each.table.shape for each in by_tokens if len(each.table.shape) == 2]
    # Where a table is square, a layer that only gives hidden states has that many outputs too.
    sizes = {rows for rows, width in shapes if rows != width}
    return [layer for layer in flow.output_layers() if layer.shape[0] in sizes]


def _name(weights: Weights, lookup: Lookup | None) -> str:
    name = weights.tensor.name
    if lookup and weights.is_transposed:
        return lookup.value_name
    # Decoded, it goes by its name from before ONNX Runtime's quantiser added a suffix.
    return re.sub(r"(?<=.)_(?:quantized|Q[48])$", "", name) if weights.scalings else name


def _refuse_changed_ids(source: str, table: str, operator: str) -> NoReturn:
    raise EmbcliError(
        f"{source} changes its input with {operator} before the lookup, so an ID is not the "
        "number of its row",
        f"To go by the numbers of the rows, add {option('tensor', visible(table))}.",
    )
