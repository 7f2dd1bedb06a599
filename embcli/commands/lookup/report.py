"""The rows of a lookup, the shapes that go in and come out, and what a learner should notice."""

import numpy as np

from embcli.analysis.lookup import Rows
from embcli.commands.shared.describe import (
    if_untrained,
    parameters,
    row_labels,
    row_name,
    table_facts,
    table_summary,
)
from embcli.core import dtypes
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted, shape_text
from embcli.output.report import Column, Facts, Grid

THE_OUTPUT = "The output is those rows, in the order of the IDs."
_MOST_DRAWN = 10  # rows, columns and IDs


def pooled_rows(sequences: Ids, rows: Rows, is_brief: bool) -> Grid:
    assert rows.counts is not None
    if is_brief:
        return Grid({"seq": sequences, "items": rows.counts}, rows.vectors)
    # Programs get the same columns as from any lookup.
    blank = [None] * len(sequences)
    columns: dict[str, Column] = {"seq": sequences, "pos": blank, "id": blank, "token": blank}
    return Grid(columns, rows.vectors, json_fields={"count": rows.counts.tolist()})


def shapes(table: Table, batch: Batch, width: int, pooling: str | None, with_vocab: bool) -> Facts:
    count, longest = len(batch.lengths), int(batch.lengths.max(initial=0))
    sequences, numbers = counted(count, "sequence"), counted(width, "number")
    values, shape = f"{dtypes.computing_dtype(table.dtype)} on cpu", batch.tensor_shape
    if batch.is_ragged:
        going_in = f"{sequences} of {batch.lengths.min()} to {longest} IDs, int64 on cpu"
        coming_out = f"[length, {width}] each, {values}"
    else:
        axes = counted(len(batch.ids), "ID")
        axes = f"{sequences} x {counted(longest, 'ID')}" if len(shape) == 2 else axes
        going_in = f"{shape_text(shape)} int64 on cpu: {axes}"
        coming_out = f"{shape_text((*shape, width))} {values}: {axes} x {numbers} per ID"
    facts = table_facts(table) if with_vocab else {"table": table_summary(table)}
    facts |= {"in": going_in, "out": coming_out}
    if pooling:
        pooled = f"{shape_text((*(shape[:-1] or (1,)), width))} {dtypes.value_type(table.dtype)}"
        facts["out"] = f"{pooled} on cpu: {sequences} x {numbers}"
        facts["pool"] = f'the {pooling} without padding, as in nn.EmbeddingBag(mode="{pooling}")'
    return Facts(facts)


def is_worth_drawing(table: Table, batch: Batch) -> bool:
    is_small = max(table.rows, table.dim, len(batch.ids)) <= _MOST_DRAWN
    return is_small and len(batch.ids) > 0 and NO_ROW not in batch.ids


def drawing(table: Table, batch: Batch, weight: Values) -> Grid:
    """The whole table, with an arrow at each row that the IDs pick."""
    ids = np.arange(table.rows)
    picks = np.bincount(batch.ids, minlength=table.rows).tolist()
    arrows = [f"{count} x ->" if count > 1 else "->" * count for count in picks]
    written = [batch.ids[span].tolist() for span in batch.spans]
    caption = f"The IDs {written[0] if len(written) == 1 else written} pick rows of a lookup table"
    return Grid(
        {"picked": [arrow.rjust(len("picked")) for arrow in arrows], **row_labels(table, ids)},
        weight,
        caption=f"{caption} of {parameters(table)}.",
    )


def ragged(batch: Batch) -> str:
    """What torch does with sequences of different lengths."""
    first, other = batch.lengths[0], batch.lengths[np.argmax(batch.lengths != batch.lengths[0])]
    return (
        f"torch.tensor raises 'ValueError: expected sequence of length {first} at dim 1 "
        f"(got {other})' here"
    )


def lessons(table: Table, repeat: tuple[int, int] | None, batch: Batch | None) -> list[str]:
    """`repeat` is an ID that appears more than once, with its count. `batch` is None if pooled."""
    sentences = if_untrained(table)
    if repeat:
        token_id, count = repeat
        times = "twice" if count == 2 else f"{count:,} times"
        sentences.append(
            f"ID {row_name(table, token_id)} appears {times}, and gets the same row each time."
        )
    if batch and batch.is_ragged:
        sentences.append(
            f"The sequences differ in length, so each was looked up alone. {ragged(batch)}; "
            f"{option('pad', True)} makes them one tensor."
        )
    if table.layer.max_norm is not None:
        sentences.append(f"{max_norm_lesson(table)}.")
    return [" ".join(sentences)] if sentences else []


def max_norm_lesson(table: Table) -> str:
    return (
        f"{option('max_norm', f'{table.layer.max_norm:g}')} scales each longer row down to that "
        "norm. torch would also rewrite the row in its table, but embcli leaves the source as it is"
    )
