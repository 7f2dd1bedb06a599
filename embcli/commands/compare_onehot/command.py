"""Check that a lookup equals a one-hot vector times a linear layer."""

from typing import TYPE_CHECKING, Annotated

import numpy as np

from embcli.commands.compare_onehot import report as onehot_report
from embcli.commands.compare_onehot.result import (
    CompareOnehotResult,
    Explanation,
    OneHotSection,
    RowGradient,
    WorkedExample,
)
from embcli.commands.shared.calls import command
from embcli.commands.shared.describe import row_labels
from embcli.commands.shared.items.example import batch_or_example, example_ids
from embcli.commands.shared.items.given import Items
from embcli.commands.shared.items.written import ItemOptions
from embcli.commands.shared.options import Code, Device, ItemArguments, OptionalSource
from embcli.commands.shared.programs.result import Program, offers_code
from embcli.commands.shared.torch_work import start_torch
from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.core.errors import reject_unused
from embcli.core.layer import LayerOptions
from embcli.core.messages import Message
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.core.wording import byte_size
from embcli.output.records import Records
from embcli.output.report import Grid

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import ItemKeywords

_ROWS_ON_EACH_SIDE = 2


@offers_code
@command(
    ItemOptions,
    OpenOptions,
    examples=[
        'embcli compare-onehot --text "the cat sat the" --dim 3',
        "embcli compare-onehot random:4x5 2 --section product",
        'embcli compare-onehot hf:openai-community/gpt2 --text "Hello world"',
    ],
)
def compare_onehot(
    source: OptionalSource = None,
    items: ItemArguments = None,
    *,
    max_norm: Annotated[float | None, Option("Pass max_norm to nn.Embedding.", least=0)] = None,
    scale_grad_by_freq: Annotated[
        bool, Option("Pass scale_grad_by_freq=True to nn.Embedding.")
    ] = False,
    device: Device = "cpu",
    section: Annotated[
        OneHotSection | None,
        Option("Go deeper: onehot, product, values, gradient, cost, differences or all."),
    ] = None,
    code: Code = False,
    **options: "Unpack[ItemKeywords]",
) -> CompareOnehotResult | Program:
    """Show that a lookup equals a one-hot vector times the table.

    Computes nn.Embedding(ids), and a fully connected layer (nn.Linear) on one-hot input with the
    same weights. Shows the multiplication and explains each difference. `section` has the values,
    the gradients and the cost. With no items it makes up a few. Exits with 1 if the values differ.
    """
    table, given = Items.of(items, options).with_table(source, options, has_default=True)
    asked = LayerOptions(max_norm, scale_grad_by_freq=scale_grad_by_freq).keywords()
    table = table.with_layer(table.layer._replace(**asked))
    batch = batch_or_example(given, table, source, _example)
    ids = batch.ids
    _check_size(table, len(ids))
    if code:
        from embcli.commands.compare_onehot.program import program
        from embcli.commands.shared.programs.table import program_start

        reject_unused({"device": device != "cpu"}, "the program runs on the CPU")
        start, _ = program_start(source, table, batch)
        with_gradient = section in (None, "all", "gradient", "differences")
        return Program(str(program(start, batch, with_gradient)))
    where = start_torch(device)
    from embcli.commands.compare_onehot import demo as onehot
    from embcli.commands.compare_onehot.demo import causes, judge

    layer = onehot.EmbeddingOptions(table.padding_idx, *table.layer)
    comparison = onehot.compare(table, ids, layer, where)
    agreement = judge(comparison, ids, layer)
    lookup, linear, used = comparison.lookup, comparison.linear, np.unique(ids)
    gradients = {
        **row_labels(table, used),
        "lookups": agreement.lookups[used],
        "lookup_gradient": lookup.gradient_range[used, 1],
        "onehot_gradient": linear.gradient_range[used, 1],
    }
    return CompareOnehotResult(
        equal=agreement.equal,
        bitwise_equal=agreement.bitwise_equal,
        max_abs_diff=agreement.gaps.max(),
        values_differing=int(agreement.differs.sum()),
        zero_signs_differing=agreement.zero_signs,
        gradient_rows_differing=agreement.gradient_differs.tolist(),
        explanations=tuple(
            Explanation(code, Message(onehot_report.explanation(table, code, subject)))
            for code, subject in causes(comparison, agreement, layer).items()
        ),
        ids=ids,
        rows=table.rows,
        dim=table.dim,
        dtype=comparison.dtype,
        device=comparison.device,
        blocks=comparison.blocks,
        gradients=Records(Grid(gradients), RowGradient),
        lookup_seconds=lookup.seconds,
        lookup_bytes=lookup.input_bytes + comparison.output_bytes,
        lookup_output=lookup.output,
        onehot_seconds=linear.seconds,
        onehot_bytes=linear.input_bytes + comparison.output_bytes,
        onehot_output=linear.output,
        _table=table,
        _differs=np.asarray(agreement.differs.any(axis=1)),
        _gaps=agreement.gaps,
        _worked=_worked_example(table, ids),
        _is_example=given.are_absent,
        _section=section,
    )


def _example(table: Table) -> list[list[int]]:
    first, second = example_ids(table, 2)
    return [[first, second, second, *([] if table.padding_idx is None else [table.padding_idx])]]


def _worked_example(table: Table, ids: Ids) -> WorkedExample:
    """The first ID that is not padding, with a small table whole or else the rows around it."""
    place = int(np.argmax(ids != table.padding_idx))
    reach = table.rows if table.rows <= onehot_report.SMALL_TABLE else _ROWS_ON_EACH_SIDE
    row_ids = np.arange(max(0, ids[place] - reach), min(table.rows, ids[place] + reach + 1))
    return WorkedExample(place, row_ids, table.stored.rows(row_ids))


def _check_size(table: Table, count: int) -> None:
    hint = "Compare fewer IDs at a time."
    results = f"the two results for {count:,} IDs need {byte_size(8 * count * table.dim)}"
    limits.TORCH_VALUES.check(count * table.dim, results, hint)
    size = f"{count:,} x {table.rows:,}, needs {byte_size(4 * count * table.rows)}"
    limits.ONE_HOT_VALUES.check(count * table.rows, f"the one-hot matrix, {size}", hint)
