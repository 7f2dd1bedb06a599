"""The report of `embcli padding`, in the order in which a batch meets its padding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import row_norms
from embcli.api.lookup import item_grid
from embcli.core.batch import Batch
from embcli.core.dtypes import Values
from embcli.core.escapes import display
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted, shape_text
from embcli.output.report import Facts, Grid, Heading, OldReport, Section, TokenColumn
from embcli.reports.describe import (
    padding_remarks,
    row_labels,
    row_name,
    table_summary,
)

if TYPE_CHECKING:
    from embcli.nn.padding import PaddingDemo, Step

Mask = NDArray[np.bool_]

_OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
_ROW_COLUMNS = (
    "id",
    "token",
    "lookups",
    "gradient_with",
    "gradient_without",
    "moved_with",
    "moved_without",
)


def without_padding_row(table: Table) -> OldReport:
    advice = f"Choose one with {option('padding_idx', 'N')}"
    if (end := table.vocab.end_id) is not None and end < table.rows:
        advice += f"; models like this often reuse the end token, {row_name(table, end)}"
    elif table.is_fresh and len(table.vocab):
        advice += ", or add a <pad> token to the vocabulary"
    data = dict.fromkeys(
        ("padding_idx", "row_norm", "row_is_zero", "gradient_is_zero", "ids", "mask")
    )
    return OldReport(
        [Facts({"table": table_summary(table), "padding row": f"none ({table.padding.origin})"})],
        f"This table has no padding row. {advice}.",
        {**data, "padding_origin": table.padding.origin},
        Grid({name: [] for name in _ROW_COLUMNS}),
    )


def report(
    table: Table, batch: Batch, mask: Mask, side: str, step: Step, demo: PaddingDemo
) -> OldReport:
    tokens = TokenColumn.of(table.vocab, demo.row_ids)
    with np.errstate(invalid="ignore", over="ignore"):
        moved = [row_norms(way.after - demo.before) for way in (demo.with_idx, demo.without_idx)]
        distances = row_norms(demo.plain_mean - demo.masked_mean)
    # The loss is a sum, so every column of a row has the same gradient.
    gradients = [trained.gradient[:, 0] for trained in (demo.with_idx, demo.without_idx)]
    rows = Grid(
        dict(
            zip(_ROW_COLUMNS, [demo.row_ids, tokens, demo.lookups, *gradients, *moved], strict=True)
        )
    )
    data: dict[str, Any] = {
        "padding_idx": table.padding_idx,
        "padding_origin": table.padding.origin,
        "token": tokens.stored[0],
        "row_norm": row_norms(demo.before[:1])[0],
        "row_is_zero": not demo.before[0].any(),
        "gradient_is_zero": not demo.with_idx.gradient[0].any(),
        "row_moved": not np.array_equal(demo.before[0], demo.with_idx.after[0], equal_nan=True),
        "side": side,
        "ids": batch.ids.reshape(mask.shape),
        "mask": mask.astype(np.int64),
        "vectors": demo.vectors,
        "optimizer": step.optimizer,
        "learning_rate": step.learning_rate,
        "weight_decay": step.weight_decay,
        "rows": Grid(
            rows.columns,
            json_fields={
                "before": list(demo.before),
                "after": list(demo.with_idx.after),
                "after_without": list(demo.without_idx.after),
            },
        ),
        "masked_mean": demo.masked_mean,
        "unmasked_mean": demo.plain_mean,
        "mean_distance": distances,
    }
    sections = [
        *_the_row(table, data),
        *_the_batch(table, batch, mask, side),
        *_the_gradient(table, demo, gradients),
        *_the_step(table, demo, step),
        *_the_mean(demo, mask, distances),
    ]
    return OldReport(sections, _verdict(table, demo, data), data, rows)


def _the_row(table: Table, data: dict[str, Any]) -> list[Section]:
    if data["row_is_zero"]:
        zero = "yes, nn.Embedding zeroes it in a new layer" if table.is_fresh else "yes"
    else:
        zero = "no, which is usual in a pretrained table and no fault"
    facts = {
        "table": table_summary(table),
        "row": row_name(table, data["padding_idx"]),
        "set by": table.padding.origin,
        "norm": data["row_norm"],
        "zero": zero,
    }
    return [Heading("1. The padding row"), Facts(facts)]


def _the_batch(table: Table, batch: Batch, mask: Mask, side: str) -> list[Section]:
    columns: dict[str, Any] = {
        "seq": range(len(mask)),
        "ids": batch.ids.reshape(mask.shape),
        "mask": mask.astype(np.int64),
    }
    if len(table.vocab):
        texts = [display(text or "") for text in TokenColumn.of(table.vocab, batch.ids).readable()]
        columns["tokens"] = [" ".join(texts[span]) for span in batch.spans]
    shape = shape_text((*mask.shape, table.dim))
    return [
        Heading(f"2. The batch, padded on the {side} to length {mask.shape[1]}"),
        Grid(columns),
        item_grid(
            table, batch, caption=f"Padding is looked up like any other ID. The result is {shape}:"
        ),
    ]


def _the_gradient(table: Table, demo: PaddingDemo, gradients: list[Values]) -> list[Section]:
    columns = {
        **row_labels(table, demo.row_ids),
        "lookups": demo.lookups,
        "with padding_idx": gradients[0],
        "without": gradients[1],
    }
    caption = (
        "The loss is the sum of all outputs, so each lookup adds 1 to every column of its row."
    )
    remarks = padding_remarks(table, demo.row_ids.tolist())
    return [
        Heading("3. Each row's gradient after backward()"),
        Grid(columns, remarks=remarks, caption=caption),
    ]


def _the_step(table: Table, demo: PaddingDemo, step: Step) -> list[Section]:
    states = [
        (0, "before", demo.before),
        (0, "after", demo.with_idx.after),
        (0, "after, no padding_idx", demo.without_idx.after),
    ]
    for place in range(1, len(demo.row_ids)):
        states += [(place, "before", demo.before), (place, "after", demo.with_idx.after)]
    ids = demo.row_ids[[place for place, _, _ in states]]
    settings = f"learning rate {step.learning_rate:g}, weight decay {step.weight_decay:g}"
    return [
        Heading(f"4. One step of {_OPTIMIZERS[step.optimizer]} ({settings})"),
        Grid(
            {**row_labels(table, ids), "when": [when for _, when, _ in states]},
            np.stack([values[place] for place, _, values in states]),
        ),
    ]


def _the_mean(demo: PaddingDemo, mask: Mask, distances: Values) -> list[Section]:
    count, length = mask.shape
    return [
        Heading("5. The mean of each sequence, with and without the mask"),
        Grid(
            {
                "seq": np.repeat(np.arange(count), 2),
                "mask": ["with", "without"] * count,
                "divisor": [
                    divisor for real in mask.sum(axis=1).tolist() for divisor in (real, length)
                ],
                "apart": [gap for distance in distances for gap in (None, distance)],
            },
            np.stack([demo.masked_mean, demo.plain_mean], axis=1).reshape(2 * count, -1),
        ),
    ]


def _verdict(table: Table, demo: PaddingDemo, data: dict[str, Any]) -> str:
    if not demo.lookups[0]:
        return (
            "Nothing in this batch needed padding. Give sequences of different lengths, "
            f"as in '[[1, 2], [3]]', or a longer {option('length')}."
        )
    gradient = "no gradient" if data["gradient_is_zero"] else "a gradient"
    fate = "but weight decay moved it" if data["row_moved"] else "and did not move"
    looked_up = f"Row {table.padding_idx} was looked up {counted(int(demo.lookups[0]), 'time')}"
    verdict = f"{looked_up}, got {gradient}, {fate}."
    if (apart := np.fmax.reduce(data["mean_distance"])) > 0:
        why = ": even a zero row counts in the divisor" if data["row_is_zero"] else ""
        verdict += f" A mean without the mask is off by up to {apart:.4g}{why}."
    return verdict
