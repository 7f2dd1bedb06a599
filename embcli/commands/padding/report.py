"""The report of `embcli padding`, in the order in which a batch meets its padding."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from embcli.analysis.lookup import Rows
from embcli.commands.padding.result import OPTIMIZER_CLASSES
from embcli.commands.shared.describe import (
    if_untrained,
    item_rows,
    padding_remarks,
    row_labels,
    row_name,
    table_facts,
    table_in_a_line,
)
from embcli.core.batch import Batch
from embcli.core.escapes import display
from embcli.core.messages import Message, option
from embcli.core.table import Table
from embcli.core.wording import counted, shape_text
from embcli.output.report import Facts, Grid, Heading, Report, Section, TokenColumn, View

if TYPE_CHECKING:
    from embcli.commands.padding.result import LstmEffect, PaddingResult, SparseGradient, TrainedRow

_ROW_COLUMNS = "id token lookups gradient_with gradient_without moved_with moved_without"


def report(result: PaddingResult, view: View) -> Report:
    if result._with_added_row and view.is_for_people:
        shown = _lesson(result._with_added_row, view, is_row_added=True)
    elif result.rows is None:
        return _without_padding_row(result._table)
    else:
        shown = _lesson(result, view)
    return replace(shown, next_command={"command": "compare-onehot"})


def _lesson(result: PaddingResult, view: View, is_row_added: bool = False) -> Report:
    assert result.rows is not None
    table, rows = result._table, list(result.rows)
    main = replace(result.rows.grid, json_fields={})
    if result._section is None and not view.full:
        return _summary(result, rows, main, is_row_added)
    parts = {
        "row": _the_row(result, rows[0]),
        "batch": _the_batch(result),
        "gradient": _the_gradient(table, rows),
        "step": _the_step(result, rows),
        "mean": _the_mean(result),
    }
    if result.sparse:
        parts["sparse"] = _the_sparse_gradient(table, result.sparse, len(parts) + 1)
    if result.lstm:
        parts["lstm"] = _the_lstm(result.lstm, len(parts) + 1)
    if result._section not in (None, "all", "row"):
        # A section is printed without the first one and the verdict, which would say these.
        parts[str(result._section)] += [f"Row {_added(table)}."] * is_row_added
        parts[str(result._section)] += [] if rows[0].lookups else [_nothing_was_padded(result)]
    return Report.of_parts(parts, _verdict(result, rows[0]), main, result._section)


def _summary(result: PaddingResult, rows: list[TrainedRow], main: Grid, is_added: bool) -> Report:
    """The idea on one screen: a batch is filled up with one ID, whose row does not learn."""
    table, name = result._table, row_name(result._table, rows[0].id)
    row = f"{name} is the padding row, and is {'zero' if result.row_is_zero else 'not zero'}"
    why = "padding_idx gives that row no gradient. Other rows get 1 for each lookup:"
    if table.layer.scale_grad_by_freq:
        why = "padding_idx gives that row no gradient:"
    sections: list[Section] = [
        Facts({"table": table_in_a_line(table), "row": _added(table) if is_added else row}),
        _padded_batch(result, _why_padded(result)),
        replace(_gradients(table, rows), caption=why),
    ]
    if result.sparse:
        sections += _the_sparse_gradient(table, result.sparse, None)
    if result.lstm:
        sections += _the_lstm(result.lstm, None)
    more = f"{option('section', 'all')} shows more."
    fits = not (result.sparse or result.lstm)
    return Report(sections, f"{_verdict(result, rows[0])} {more}", main, fits_screen=fits)


def _added(table: Table) -> str:
    return f"{table.rows - 1} (<pad>) was added at the end, as the table had no padding row"


def _why_padded(result: PaddingResult) -> str:
    batch = "This made-up batch" if result._is_example else "This batch"
    if result._was_filled:
        return (
            f"{batch} is filled up with ID {result.padding_idx}, because a tensor is rectangular:"
        )
    if np.asarray(result.mask).all():
        return f"{batch} is already rectangular, as a tensor must be:"
    return f"{batch} is already rectangular. Each ID {result.padding_idx} in it counts as padding:"


def _padded_batch(result: PaddingResult, caption: str) -> Grid:
    table, ids = result._table, np.asarray(result.ids)
    batch = Batch.of(ids.tolist())
    columns: dict[str, Any] = {"seq": range(len(ids)), "ids": ids, "mask": result.mask}
    if len(table.vocab):
        texts = [display(text or "") for text in TokenColumn.of(table.vocab, batch.ids).readable()]
        columns["tokens"] = [" ".join(texts[span]) for span in batch.spans]
    return Grid(columns, caption=caption)


def _without_padding_row(table: Table) -> Report:
    advice = f"Choose one with {option('padding_idx', 'N')}"
    following: dict[str, Any] = {"command": "compare-onehot"}
    if (end := table.vocab.end_id) is not None and end < table.rows:
        following = {"padding_idx": end}
        advice += f"; models like this often reuse the end token, {row_name(table, end)}"
    return Report(
        [Facts({**table_facts(table), "padding row": f"none ({table.padding.origin})"})],
        f"This table has no padding row. {advice}.",
        Grid({name: [] for name in _ROW_COLUMNS.split()}),
        next_command=following,
    )


def _the_row(result: PaddingResult, padding_row: TrainedRow) -> list[Section]:
    table = result._table
    if result.row_is_zero:
        zero = "yes, nn.Embedding zeroes it in a new layer" if table.is_fresh else "yes"
    else:
        zero = "no, which is usual in a pretrained table and is not a fault"
    facts = {
        **table_facts(table),
        "row": row_name(table, padding_row.id),
        "set by": Message(result.padding_origin).template,
        "norm": result.row_norm,
        "zero": zero,
    }
    return [Heading("1. The padding row"), Facts(facts), *if_untrained(table)]


def _the_batch(result: PaddingResult) -> list[Section]:
    table, ids, vectors = result._table, np.asarray(result.ids), np.asarray(result.vectors)
    batch, (count, length) = Batch.of(ids.tolist()), ids.shape
    axes = f"{counted(count, 'sequence')} x {counted(length, 'ID')}"
    caption = (
        f"Padding is looked up like any other ID. The result is {shape_text(vectors.shape)}: "
        f"{axes} x {counted(table.dim, 'number')} per ID."
    )
    how = f"padded on the {result.side} to length {length}"
    looked_up = Rows(vectors.reshape(ids.size, -1), np.zeros(ids.size, bool))
    return [
        Heading(f"2. The batch, {how if result._was_filled else 'which needed no padding'}"),
        _padded_batch(result, f"{_why_padded(result)[:-1]}. The mask is 0 at any padding."),
        item_rows(table, batch, slice(None), looked_up, caption),
    ]


def _gradients(table: Table, rows: list[TrainedRow]) -> Grid:
    ids = [row.id for row in rows]
    columns = {
        **row_labels(table, np.array(ids)),
        "lookups": [row.lookups for row in rows],
        "with padding_idx": [row.gradient_with for row in rows],
        "without": [row.gradient_without for row in rows],
    }
    return Grid(columns, remarks=padding_remarks(table, ids))


def _the_gradient(table: Table, rows: list[TrainedRow]) -> list[Section]:
    caption = (
        "The loss is the sum of all outputs, so each lookup adds 1 to every column of its row's "
        "gradient. With padding_idx, the padding row's gradient stays 0."
    )
    if table.layer.scale_grad_by_freq:
        caption += " The layer's scale_grad_by_freq then divides by the number of lookups."
    return [
        Heading("3. Each row's gradient after backward()"),
        replace(_gradients(table, rows), caption=caption),
    ]


def _the_step(result: PaddingResult, rows: list[TrainedRow]) -> list[Section]:
    states = [
        state
        for row in rows
        for state in ((row.id, "before", row.before), (row.id, "after", row.after))
    ]
    states.insert(2, (rows[0].id, "without", rows[0].after_without))
    ids, whens, vectors = zip(*states, strict=True)
    settings = f"learning rate {result.learning_rate:g}, weight decay {result.weight_decay:g}"
    return [
        Heading(f"4. One step of {OPTIMIZER_CLASSES[str(result.optimizer)]} ({settings})"),
        Grid(
            {**row_labels(result._table, np.array(ids)), "when": whens},
            np.stack(vectors),
            caption='"without" is the padding row after the same step without padding_idx.',
        ),
    ]


def _the_mean(result: PaddingResult) -> list[Section]:
    mask, distances = np.asarray(result.mask), np.asarray(result.mean_distance)
    count, length = mask.shape
    means = np.stack([np.asarray(result.masked_mean), np.asarray(result.unmasked_mean)], axis=1)
    columns: dict[str, Any] = {
        "seq": np.repeat(np.arange(count), 2),
        "mask": ["with", "without"] * count,
        "divisor": [divisor for real in mask.sum(axis=1).tolist() for divisor in (real, length)],
        "apart": [gap for distance in distances for gap in (None, distance)],
    }
    caption = (
        'Without the mask, padding counts as if it were real. "apart" is the distance between the '
        "two means."
    )
    return [
        Heading("5. The mean of each sequence, with and without the mask"),
        Grid(columns, means.reshape(2 * count, -1), caption=caption),
    ]


def _heading(number: int | None, text: str) -> Heading:
    return Heading(text if number is None else f"{number}. {text}")


def _the_sparse_gradient(table: Table, sparse: SparseGradient, number: int | None) -> list[Section]:
    caption = (
        f"It has one entry of {counted(table.dim, 'number')} for each lookup, and none for "
        "padding. Entries with the same ID are added up."
    )
    columns = {"entry": range(len(sparse.ids)), **row_labels(table, sparse.ids)}
    # In a tiny table the two sizes are similar, so they would not show the saving.
    larger = f", and with 50,000 rows it would have {50_000 * table.dim:,}" * (table.rows < 1000)
    return [
        _heading(number, "The same gradient with sparse=True"),
        Grid({**columns, "each number": sparse.values}, caption=caption),
        f"A sparse gradient grows with the batch: here it has "
        f"{counted(sparse.stored_values, 'number')}. A dense one grows with the table: here it has "
        f"{sparse.dense_values:,}{larger}. SparseAdam accepts a sparse gradient, and so do SGD and "
        "Adagrad without weight decay. With weight decay they raise an error, as Adam and AdamW "
        "always do.",
    ]


def _the_lstm(lstm: LstmEffect, number: int | None) -> list[Section]:
    columns: dict[str, Any] = {
        "input": [run.input for run in lstm.runs],
        "side": [run.side for run in lstm.runs],
        "max diff": [run.max_diff for run in lstm.runs],
    }
    names = [f"{way} {unit}" for way in ("forward", "backward") for unit in range(lstm.hidden)]
    caption = (
        f"The output for the first real item of sequence {lstm.sequence}, from an untrained LSTM. "
        '"max diff" compares every real item of the batch with its sequence run alone.'
    )
    return [
        _heading(number, "After a bidirectional LSTM"),
        Grid(columns, np.stack([run.output for run in lstm.runs]), names, caption=caption),
        "An LSTM updates its state at every step, even on a zero row. So padding on the right "
        "changes the backward direction, and padding on the left the forward one. "
        "pack_padded_sequence skips the padding, and only rounding remains. It expects the "
        "padding on the right, so move left padding there first.",
    ]


def _verdict(result: PaddingResult, padding_row: TrainedRow) -> str:
    if not padding_row.lookups:
        return _nothing_was_padded(result)
    gradient = "no gradient" if result.gradient_is_zero else "a gradient"
    is_shortened = (result.row_norm or 0) > 0 and result._table.layer.max_norm is not None
    causes = ["weight decay"] * bool(result.weight_decay) + ["max_norm"] * is_shortened
    fate = f"but {' or '.join(causes)} moved it" if result.row_moved else "and did not move"
    looked_up = f"Row {padding_row.id} was looked up {counted(padding_row.lookups, 'time')}"
    verdict = f"{looked_up}, got {gradient}, {fate}."
    if (apart := np.fmax.reduce(np.asarray(result.mean_distance))) > 0:
        why = ": even a zero row counts in the divisor" if result.row_is_zero else ""
        verdict += f" A mean without the mask is off by up to {apart:.4g}{why}."
    if result.lstm:
        verdict += (
            f" Padding changes an LSTM's output by up to {result.lstm.padded_max_diff:.4g}, and by "
            f"{result.lstm.packed_max_diff:.2g} when packed."
        )
    return verdict


def _nothing_was_padded(result: PaddingResult) -> str:
    from_text = result._table.contents.format == "text"
    example = '"the cat sat" "a dog"' if from_text else "'[[1, 2], [3]]'"
    longer = option("length", np.asarray(result.ids).shape[1] + 2)
    return (
        "Nothing in this batch needed padding. Give sequences of different lengths, "
        f"as in {example}, or add {longer}."
    )
