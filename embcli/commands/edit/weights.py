"""Carry a plan out in the weights. They stream from the old files to the new, as safetensors."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from embcli.commands.edit.merged_folder import ComputedBytes
from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.output_file import CHUNK_BYTES, Action, PlannedFile, chunks_of
from embcli.commands.edit.plan import Plan, RowStart
from embcli.commands.edit.row_values import RowMaker
from embcli.commands.edit.token_tensors import TokenTensor, bytes_of
from embcli.core import dtypes
from embcli.core.contents import StoredTensor
from embcli.formats.safetensors.safetensors_file import OutgoingTensor, file_chunks
from embcli.storage.dense import read_records


def changed_tensors(model: EditableModel, plan: Plan) -> list[TokenTensor]:
    return [
        tensor
        for tensor in model.token_tensors.each
        if plan.starts.get(tensor.name) or plan.kept is not None
    ]


def weight_files(model: EditableModel, plan: Plan) -> Iterator[PlannedFile]:
    assert model.folder
    changed = {tensor.name for tensor in changed_tensors(model, plan)}
    size_change = value_change = 0
    for name, contents in model.weights.items():
        tensors = outgoing_tensors(model, plan, contents.tensors)
        for each in changed.intersection(tensors):
            size_change += tensors[each].size - contents.tensors[each].stored_bytes
            value_change += prod(tensors[each].shape) - prod(contents.tensors[each].shape)
        action: Action = "changed" if changed.intersection(tensors) else "copied"
        new_name = safetensors_name(name)
        metadata = contents.metadata or {"format": "pt"}
        yield safetensors(new_name, action if new_name == name else "new", tensors, metadata)
    if model.index:
        yield _index(model, size_change, value_change)


def outgoing_tensors(
    model: EditableModel, plan: Plan, stored: Mapping[str, StoredTensor]
) -> dict[str, OutgoingTensor]:
    changed = {tensor.name: tensor for tensor in changed_tensors(model, plan)}
    tensors = {}
    for name, tensor in stored.items():
        if name in changed:
            chunks = (_columns if changed[name].kind == "columns" else _rows)(
                model, plan, changed[name]
            )
            tensors[name] = OutgoingTensor(tensor.dtype, changed[name].shape_after(plan), chunks)
        else:
            tensors[name] = OutgoingTensor(tensor.dtype, tensor.shape, _unchanged(tensor))
    return tensors


def safetensors(
    name: str, action: Action, tensors: Mapping[str, OutgoingTensor], metadata: Mapping[str, str]
) -> PlannedFile:
    chunks = file_chunks(tensors, metadata)
    header = next(chunks)
    size = len(header) + sum(tensor.size for tensor in tensors.values())
    return PlannedFile(name, action, size, chain([header], chunks))


def _unchanged(tensor: StoredTensor) -> Iterator[memoryview]:
    if prod(tensor.shape):
        stored = bytes_of(tensor)
        yield from stored.in_order() if isinstance(stored, ComputedBytes) else chunks_of(stored)


def _rows(model: EditableModel, plan: Plan, tensor: TokenTensor) -> Iterator[Any]:
    """Kept rows are copied as bytes, never as numbers, so that they keep every bit."""
    rows = tensor.rows_after(plan)
    starts = {i: start for i, start in plan.starts.get(tensor.name, {}).items() if i < rows}
    old_ids = plan.old_ids(tensor.rows)[:rows]
    is_untied = bool(starts) and tensor.name in model.token_tensors.untied
    if plan.output_rows and is_untied:  # The rows before a new token come into use with it.
        exposed = range(plan.kept_output_rows, plan.output_rows)
        starts = dict.fromkeys(exposed, RowStart("spare")) | starts
    maker = RowMaker(tensor, is_untied, len(model.vocabulary.vocab), starts.values())
    row_bytes = tensor.width * dtypes.STORAGE[tensor.stored.dtype].itemsize
    step = max(1, CHUNK_BYTES // row_bytes)
    is_new = old_ids < 0
    is_new[list(starts)] = True
    for first in range(0, rows, step):
        ids = old_ids[first : first + step].clip(0)
        if (np.diff(ids) == 1).all():
            run = tensor.bytes.array(int(ids[0]) * row_bytes, len(ids) * row_bytes, np.uint8)
            block = run.reshape(len(ids), row_bytes)
        else:
            block = read_records(tensor.bytes, ids * row_bytes, row_bytes)
        for place in np.flatnonzero(is_new[first : first + step]).tolist():
            block[place] = maker.row(first + place, starts[first + place]).view(np.uint8)
        yield block.reshape(-1).data


def _columns(model: EditableModel, plan: Plan, tensor: TokenTensor) -> Iterator[Any]:
    if tensor.width:
        rows = np.frombuffer(
            b"".join(_rows(model, plan, tensor)), dtypes.STORAGE[tensor.stored.dtype]
        )
        yield rows.reshape(-1, tensor.width).T.tobytes()


def safetensors_name(name: str) -> str:
    """The name that transformers looks for, without a variant such as `.fp16`."""
    usual = r"(?:pytorch_)?model(?:\.\w+)?(-\d+-of-\d+)?\.(?:bin|safetensors)"
    found = re.fullmatch(usual, name)
    return f"model{found[1] or ''}.safetensors" if found else name


def _index(model: EditableModel, size_change: int, value_change: int) -> PlannedFile:
    assert model.folder
    assert model.index
    old = model.folder.read_settings(model.index)
    homes = {tensor: safetensors_name(shard) for tensor, shard in old["weight_map"].items()}
    totals = dict(old["metadata"]) if isinstance(old.get("metadata"), dict) else {}
    for key, change in (("total_size", size_change), ("total_parameters", value_change)):
        if type(totals.get(key)) is int:
            totals[key] += change
    new, name = {**old, "metadata": totals, "weight_map": homes}, "model.safetensors.index.json"
    action: Action = "new" if name != model.index else "copied" if new == old else "changed"
    return PlannedFile.of_json(name, new, action)
