"""The report of `embcli padding`, in the order in which a batch meets its padding."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from embcli.analysis.lookup import Rows
from embcli.commands.lookup.report import item_rows
from embcli.commands.shared.describe import (
    if_untrained,
    padding_remarks,
    row_labels,
    row_name,
    table_facts,
)
from embcli.core.batch import Batch
from embcli.core.escapes import display
from embcli.core.messages import Message, option
from embcli.core.table import Table
from embcli.core.wording import counted, shape_text
from embcli.output.report import Facts, Grid, Heading, Report, Section, TokenColumn

if TYPE_CHECKING:
    from embcli.commands.padding.result import LstmEffect, PaddingResult, SparseGradient, TrainedRow

_OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
_ROW_COLUMNS = "id token lookups gradient_with gradient_without moved_with moved_without"


def report(result: PaddingResult) -> Report:
    table = result._table
    if result.rows is None:
        return _without_padding_row(table)
    rows = list(result.rows)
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
    if result._section not in (None, "row") and not rows[0].lookups:
        # A section is printed without the verdict, which would say this.
        parts[str(result._section)].append(_nothing_was_padded(result))
    main = replace(result.rows.grid, json_fields={})
    return Report.of_parts(parts, _verdict(result, rows[0]), main, result._section)


def _without_padding_row(table: Table) -> Report:
    advice = f"Choose one with {option('padding_idx', 'N')}"
    if (end := table.vocab.end_id) is not None and end < table.rows:
        advice += f"; models like this often reuse the end token, {row_name(table, end)}"
    elif table.is_fresh and len(table.vocab) and not table.vocab.match(["<pad>"])[0]:
        advice += ", or add a <pad> token to the vocabulary"
    return Report(
        [Facts({**table_facts(table), "padding row": f"none ({table.padding.origin})"})],
        f"This table has no padding row. {advice}.",
        Grid({name: [] for name in _ROW_COLUMNS.split()}),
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
    columns: dict[str, Any] = {"seq": range(count), "ids": ids, "mask": result.mask}
    if len(table.vocab):
        texts = [display(text or "") for text in TokenColumn.of(table.vocab, batch.ids).readable()]
        columns["tokens"] = [" ".join(texts[span]) for span in batch.spans]
    why = "A tensor is rectangular, so short sequences are filled up. The mask is 0 at the padding."
    if result._is_example:
        why = f"No items were given, so this batch is made up. {why}"
    axes = f"{counted(count, 'sequence')} x {counted(length, 'ID')}"
    caption = (
        f"Padding is looked up like any other ID. The result is {shape_text(vectors.shape)}: "
        f"{axes} x {counted(table.dim, 'number')} per ID."
    )
    looked_up = Rows(vectors.reshape(ids.size, -1), np.zeros(ids.size, bool))
    return [
        Heading(f"2. The batch, padded on the {result.side} to length {length}"),
        Grid(columns, caption=why),
        item_rows(table, batch, slice(None), looked_up, caption),
    ]


def _the_gradient(table: Table, rows: list[TrainedRow]) -> list[Section]:
    ids = [row.id for row in rows]
    columns = {
        **row_labels(table, np.array(ids)),
        "lookups": [row.lookups for row in rows],
        "with padding_idx": [row.gradient_with for row in rows],
        "without": [row.gradient_without for row in rows],
    }
    caption = (
        "The loss is the sum of all outputs, so each lookup adds 1 to every column of its row's "
        "gradient. With padding_idx, the padding row's gradient stays 0."
    )
    if table.layer.scale_grad_by_freq:
        caption += " The layer's scale_grad_by_freq then divides by the number of lookups."
    return [
        Heading("3. Each row's gradient after backward()"),
        Grid(columns, remarks=padding_remarks(table, ids), caption=caption),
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
        Heading(f"4. One step of {_OPTIMIZERS[str(result.optimizer)]} ({settings})"),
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


def _the_sparse_gradient(table: Table, sparse: SparseGradient, number: int) -> list[Section]:
    caption = (
        f"It has one entry of {counted(table.dim, 'number')} for each lookup, and none for "
        "padding. Entries with the same ID are added up."
    )
    columns = {"entry": range(len(sparse.ids)), **row_labels(table, sparse.ids)}
    # In a tiny table the two sizes are similar, so they would not show the saving.
    larger = f", and with 50,000 rows it would have {50_000 * table.dim:,}" * (table.rows < 1000)
    return [
        Heading(f"{number}. The same gradient with sparse=True"),
        Grid({**columns, "each number": sparse.values}, caption=caption),
        f"A sparse gradient grows with the batch: here it has "
        f"{counted(sparse.stored_values, 'number')}. A dense one grows with the table: here it has "
        f"{sparse.dense_values:,}{larger}. SGD, Adagrad and SparseAdam accept a sparse gradient. "
        "Adam and AdamW do not.",
    ]


def _the_lstm(lstm: LstmEffect, number: int) -> list[Section]:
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
        Heading(f"{number}. After a bidirectional LSTM"),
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
