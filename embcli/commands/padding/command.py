"""What padding does to a batch, its gradient, a training step and a mean."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, get_args

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.lookup import real_items
from embcli.analysis.norms import row_norms
from embcli.commands.padding.result import (
    LstmEffect,
    LstmRun,
    Optimizer,
    PaddingResult,
    PaddingSection,
    SparseGradient,
    TrainedRow,
)
from embcli.commands.shared.calls import command
from embcli.commands.shared.describe import row_labels
from embcli.commands.shared.items.example import batch_or_example, example_ids
from embcli.commands.shared.items.given import Items
from embcli.commands.shared.items.written import ItemOptions
from embcli.commands.shared.options import Code, ItemArguments, OptionalSource
from embcli.commands.shared.programs.result import Program, offers_code
from embcli.commands.shared.torch_work import layer_seed, running_torch
from embcli.core import limits
from embcli.core.batch import Batch, Side
from embcli.core.contents import Padding
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.matrix import Matrix
from embcli.core.messages import Message, option
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.output.records import Records
from embcli.output.report import Grid

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.padding.demo import PaddingDemo
    from embcli.commands.shared.keywords import ItemKeywords


_USUAL_PARTS = ("row", "batch", "gradient", "step", "mean")
_LSTM_HIDDEN = 2  # numbers for each direction, few enough to print


@offers_code
@command(
    ItemOptions,
    OpenOptions,
    examples=[
        'embcli padding --text "the cat sat" "a dog" --dim 4',
        "embcli padding sample:tiny '[[1, 2, 3], [1]]' --side left --section lstm",
        "embcli padding hf:google-bert/bert-base-uncased --weight-decay 0.1",
    ],
)
def padding(
    source: OptionalSource = None,
    items: ItemArguments = None,
    *,
    side: Annotated[Side, Option("Pad on the right or the left.", "SIDE")] = "right",
    length: Annotated[int | None, Option("Pad to this length.", least=1)] = None,
    optimizer: Annotated[Optimizer, Option("sgd, adam or adamw.")] = "sgd",
    lr: Annotated[float, Option("The learning rate.", least=0, most=1000)] = 0.1,
    weight_decay: Annotated[
        float, Option("The optimiser's weight decay.", least=0, most=1000)
    ] = 0.0,
    lstm: Annotated[bool, Option("Also show what padding does to an LSTM.")] = False,
    sparse: Annotated[bool, Option("Also show the gradient with sparse=True.")] = False,
    section: Annotated[
        PaddingSection | None,
        Option("Go deeper: row, batch, gradient, step, mean, sparse, lstm or all."),
    ] = None,
    code: Code = False,
    **options: "Unpack[ItemKeywords]",
) -> PaddingResult | Program:
    """Show what padding and padding_idx do, by running torch.

    Pads a batch, and shows each row's gradient with and without padding_idx. `section` has more,
    such as one optimiser step, and the mean with and without the mask. With no items it makes up a
    small batch, and - reads one from standard input.

    In Python, `items` is a list of sequences, such as `[[1, 2], [3]]`.
    """
    if section == "all":
        lstm = sparse = True
    elif section:
        others = {name: on for name, on in (("lstm", lstm), ("sparse", sparse)) if name != section}
        reject_unused(others, f"{option('section', section)} leaves it out")
        lstm, sparse = section == "lstm", section == "sparse"
    given = Items.of(items, options)
    table, given = given.with_table(source, options, has_default=True, seed_is_used=lstm)
    batch = batch_or_example(given, table, source, _example)
    origin = Message(table.padding.origin)
    result = PaddingResult(padding_idx=table.padding_idx, padding_origin=origin, _table=table)
    # Any row of a new table may be a word's, so the lesson gets a row of its own to pad with.
    adds_row = table.padding_idx is None and table.is_fresh and "<pad>" not in table
    shown = _with_padding_row(table) if adds_row else table
    if shown.padding_idx is None and code:
        raise EmbcliError(
            "this table has no padding row, so there is no program to print",
            f"Choose one with {option('padding_idx', 'N')}.",
        )
    if shown.padding_idx is None:
        return result
    ids, mask = _padded(shown, batch, side, length)
    seed, step = layer_seed(table, options), (optimizer, float(lr), float(weight_decay))
    if lstm and not mask.any(axis=1).all() and section != "all":
        raise EmbcliError(
            f"sequence {mask.any(axis=1).argmin()} has no real item, so an LSTM cannot run on it",
            f"Remove that sequence, or leave out {option('lstm', True)}.",
        )
    lstm = lstm and bool(mask.any(axis=1).all())
    if sparse and table.layer.scale_grad_by_freq and section != "all":
        raise EmbcliError(
            "this layer has scale_grad_by_freq, for which torch has no sparse gradient",
            f"Leave out {option('sparse', True)}.",
        )
    sparse = sparse and not table.layer.scale_grad_by_freq
    if code:
        from embcli.commands.padding.program import program
        from embcli.commands.shared.programs.table import program_start

        used = Batch.of([*ids.tolist(), [shown.padding_idx]])
        start, _ = program_start(shown if adds_row else source, shown, used)
        usual = [*_USUAL_PARTS, *["lstm"] * lstm, *["sparse"] * sparse]
        parts = usual if section in (None, "all") else [str(section)]
        return Program(str(program(start, ids, mask, step, (_LSTM_HIDDEN, seed), parts)))
    with running_torch():
        effect = _lstm_effect(shown, batch, side, length, seed) if lstm else None
        lesson = _demonstrated(shown, ids, mask, step, sparse)
    lesson = replace(lesson, side=side, lstm=effect, _is_example=given.are_absent, _section=section)
    lesson = replace(lesson, _was_filled=ids.size > len(batch.ids))
    return replace(result, _with_added_row=lesson) if adds_row else lesson


def _demonstrated(
    table: Table,
    ids: Ids,
    mask: NDArray[np.bool_],
    step: tuple[Optimizer, float, float],
    sparse: bool,
) -> PaddingResult:
    from embcli.commands.padding.demo import SgdStep, demonstrate

    assert table.padding_idx is not None
    demo = demonstrate(table, ids, mask, table.padding_idx, SgdStep(*step))
    optimizer, lr, weight_decay = step
    with np.errstate(invalid="ignore", over="ignore"):
        return PaddingResult(
            padding_idx=table.padding_idx,
            padding_origin=Message(table.padding.origin),
            token=table.vocab.token(table.padding_idx),
            row_norm=float(row_norms(demo.before[:1])[0]),
            row_is_zero=not demo.before[0].any(),
            gradient_is_zero=not demo.with_idx.gradient[0].any(),
            row_moved=not np.array_equal(demo.before[0], demo.with_idx.after[0], equal_nan=True),
            ids=ids,
            mask=mask.astype(np.int64),
            vectors=demo.vectors,
            optimizer=optimizer,
            learning_rate=lr,
            weight_decay=weight_decay,
            rows=_trained_rows(table, demo),
            masked_mean=demo.masked_mean,
            unmasked_mean=demo.plain_mean,
            mean_distance=row_norms(demo.plain_mean - demo.masked_mean),
            sparse=_sparse_gradient(table, demo) if sparse else None,
            _table=table,
        )


class _WithZeroRow(Matrix):
    """Another matrix, and a row of zeros after its last."""

    def __init__(self, inner: Matrix) -> None:
        self._inner, self.dtype = inner, inner.dtype
        self.shape = (inner.shape[0] + 1, inner.shape[1])

    def rows(self, ids: Ids) -> Values:
        is_added = ids == self._inner.shape[0]
        values = self._inner.rows(np.where(is_added, 0, ids))
        values[is_added] = 0
        return values


def _with_padding_row(table: Table) -> Table:
    tokens = [*table.vocab.tokens.at(range(table.rows)), "<pad>"]
    vocab = replace(table.vocab, tokens=TokenList(tokens)) if len(table.vocab) else table.vocab
    padding = Padding(table.rows, "this lesson, as the table has no padding row")
    longer = table.with_layer(table.layer, _WithZeroRow(table.stored))
    return replace(longer, vocab=vocab, padding=padding, source=None)


def _example(table: Table) -> list[list[int]]:
    first, second, third = example_ids(table, 3)
    return [[first, second, third], [first]]


def _padded(
    table: Table, batch: Batch, side: Side, length: int | None
) -> tuple[Ids, NDArray[np.bool_]]:
    """The IDs as a rectangle, and its mask. Padding that the user typed is masked too."""
    padded, is_given = batch.padded(table.padding_idx, side, length)
    size = f"{len(padded.ids):,} items x {table.dim:,} columns"
    hint = f"Use fewer items or a shorter {option('length')}."
    limits.EXPLAINED_ITEMS.check(len(padded.ids), size, hint)
    limits.TORCH_VALUES.check(len(padded.ids) * table.dim, size, hint)
    mask = np.zeros_like(is_given)
    mask[is_given] = real_items(table, batch.ids)
    return padded.ids.reshape(mask.shape), mask


def _trained_rows(table: Table, demo: "PaddingDemo") -> Records[TrainedRow]:
    columns = {
        **row_labels(table, demo.row_ids),
        "lookups": demo.lookups,
        "gradient_with": demo.with_idx.gradient[:, 0],
        "gradient_without": demo.without_idx.gradient[:, 0],
        "moved_with": row_norms(demo.with_idx.after - demo.before),
        "moved_without": row_norms(demo.without_idx.after - demo.before),
    }
    vectors = {
        "before": list(demo.before),
        "after": list(demo.with_idx.after),
        "after_without": list(demo.without_idx.after),
    }
    return Records(Grid(columns, json_fields=vectors), TrainedRow)


def _sparse_gradient(table: Table, demo: "PaddingDemo") -> SparseGradient:
    stored = len(demo.sparse_ids) * table.dim
    return SparseGradient(demo.sparse_ids, demo.sparse_values, stored, table.rows * table.dim)


def _lstm_effect(
    table: Table, batch: Batch, side: Side, length: int | None, seed: int
) -> LstmEffect:
    from embcli.commands.padding.demo import run_lstm

    by_side = {}
    for each in get_args(Side):
        ids, mask = _padded(table, batch, each, length)
        vectors = table.matrix.rows(ids.ravel()).reshape(*ids.shape, table.dim)
        by_side[each] = run_lstm(vectors, mask, _LSTM_HIDDEN, seed)
    shortest, chosen = int(mask.sum(axis=1).argmin()), by_side[side]
    runs = [LstmRun("alone", None, 0.0, chosen.alone.first_outputs[shortest])]
    for each, (_, padded, packed) in by_side.items():
        runs.append(LstmRun("padded", each, padded.max_diff, padded.first_outputs[shortest]))
        runs.append(LstmRun("packed", each, packed.max_diff, packed.first_outputs[shortest]))
    return LstmEffect(
        chosen.padded.max_diff, chosen.packed.max_diff, _LSTM_HIDDEN, seed, shortest, tuple(runs)
    )
