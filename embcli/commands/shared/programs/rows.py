"""The programs of `lookup` and `show-table`."""

import numpy as np

from embcli.commands.shared.programs.script import Script, call, comment, literal
from embcli.commands.shared.programs.start import (
    ProgramStart,
    ids_tensor,
    layer_keywords,
    script_with_embedding,
    token_comments,
)
from embcli.commands.shared.selecting import taking
from embcli.core.batch import Batch
from embcli.core.dtypes import Ids
from embcli.core.wording import shape_text


def lookup(
    start: ProgramStart,
    batch: Batch,
    ids: Ids,
    columns: Ids | None,
    norm: bool,
) -> Script:
    script = script_with_embedding(start)
    sequences = [ids[span].tolist() for span in batch.spans]
    if not batch.is_ragged:
        shape = shape_text((*batch.tensor_shape, start.table.dim))
        axes = ": [sequences, IDs in each, numbers per ID]" * (len(batch.tensor_shape) == 2)
        script.add(
            token_comments(start.table, batch),
            f"ids = {ids_tensor(ids.reshape(batch.tensor_shape))}",
            f"output = embedding(ids)  # {shape}{axes}",
        )
        return _finished(script, columns, norm)
    script.add(
        token_comments(start.table, batch),
        f"sequences = {literal(sequences)}",
        comment("They differ in length, so each one is looked up by itself."),
        "output = [embedding(torch.tensor(ids, dtype=torch.long)) for ids in sequences]",
    )
    script.add(
        "print([vectors.norm(dim=-1) for vectors in output])" if norm else "",
        "" if columns is None else f"output = [each[:, {_index(columns)}] for each in output]",
        "print(output)",
    )
    return script


def pooled_lookup(
    start: ProgramStart,
    batch: Batch,
    ids: Ids,
    mode: str,
    padding_idx: int | None,
    columns: Ids | None,
    norm: bool,
) -> Script:
    script = script_with_embedding(start)
    is_narrow = start.table.dtype in ("float16", "bfloat16")
    keywords = layer_keywords(start.table)
    keywords.pop("scale_grad_by_freq", None)  # which the mode "max" refuses
    bag = call(
        "nn.EmbeddingBag.from_pretrained",
        "embedding.weight.float()" if is_narrow else "embedding.weight",
        "freeze=False",
        mode=f'"{mode}"',
        padding_idx=padding_idx,
        **keywords,
    )
    offsets = np.cumsum(batch.lengths) - batch.lengths
    script.add(
        token_comments(start.table, batch),
        f"ids = {ids_tensor(ids)}",
        f"offsets = {ids_tensor(offsets)}  # where each sequence starts",
        f"bag = {bag}",
        f"output = bag(ids, offsets)  # {shape_text((len(offsets), start.table.dim))}",
    )
    return _finished(script, columns, norm)


def show_table(start: ProgramStart, ids: Ids, columns: Ids | None, norm: bool) -> Script:
    script = script_with_embedding(start)
    is_whole = np.array_equal(ids, np.arange(start.table.rows))
    script.add(f"output = embedding.weight{'' if is_whole else f'[{_index(ids)}]'}")
    return _finished(script, columns, norm)


def _finished(script: Script, columns: Ids | None, norm: bool) -> Script:
    script.add(
        "print(output.norm(dim=-1))" if norm else "",
        "" if columns is None else f"output = output[..., {_index(columns)}]",
        "print(output)",
    )
    return script


def _index(numbers: Ids) -> str:
    return f"{numbers[0]}:{numbers[-1] + 1}" if taking(numbers) == "slice" else literal(numbers)
