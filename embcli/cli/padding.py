"""embcli padding"""

from typing import Annotated, Literal

import numpy as np

from embcli.analysis.examples import example_ids
from embcli.analysis.lookup import real_items
from embcli.cli.flags.declare import real_number, value, whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.cli.flags.torch_flags import running_torch
from embcli.cli.inputs.items import ItemFlags, Items, check_stdin, read_batch
from embcli.cli.inputs.items import given as items_given
from embcli.core import limits
from embcli.core.batch import Batch, Side
from embcli.core.errors import EmbcliError
from embcli.output.emit import emit_report
from embcli.reports import padding_report


def command(
    source: SourceArgument,
    items: Items = None,
    side: Annotated[Side, value("--side", "SIDE", "Pad on the right or the left.")] = "right",
    length: Annotated[
        int | None, whole_number("--length", "Pad to this length, not to the longest.")
    ] = None,
    optimizer: Annotated[
        Literal["sgd", "adam", "adamw"], value("--optimizer", "NAME", "sgd, adam or adamw.")
    ] = "sgd",
    learning_rate: Annotated[float, real_number("--lr", "The learning rate.", 0, 1000)] = 0.1,
    weight_decay: Annotated[
        float, real_number("--weight-decay", "The optimiser's weight decay.", 0, 1000)
    ] = 0.0,
    *,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Show what padding does, by running torch.

    Pads a batch, then shows each row's gradient with and without padding_idx, one optimiser step,
    and the mean with and without the mask. With no items it makes up a small batch.

    \b
    Examples:
      embcli padding samples/tiny.txt --dim 4
      embcli padding samples/vocab.txt --text "the cat sat" "a dog" --side left
      embcli padding hf:google-bert/bert-base-uncased --weight-decay 0.1
    """
    check_stdin(source, items, has_default=True)
    table = source_flags.open(source)
    to = output.for_report()
    if items:
        given = read_batch(table, items, item_flags)
    else:
        items_given(items, item_flags).reject_options()
        first, second, third = example_ids(table, 3)
        given = Batch.of([[first, second, third], [first]])
    given.require_rows("padding")
    if table.padding_idx is None:
        emit_report(padding_report.without_padding_row(table), to)
        return
    if not len(given.ids):
        raise EmbcliError("there are no items to pad", "Give some, or none at all for an example.")
    batch, is_given = given.padded(table.padding_idx, side, length)
    size = f"{len(batch.ids):,} items x {table.dim:,} columns"
    hint = "Use fewer items or a shorter --length."
    limits.EXPLAINED_ITEMS.check(len(batch.ids), size, hint)
    limits.TORCH_VALUES.check(len(batch.ids) * table.dim, size, hint)
    mask = np.zeros_like(is_given)
    mask[is_given] = real_items(table, given.ids)
    with running_torch():
        from embcli.nn.padding import Step, demonstrate

        step = Step(optimizer, learning_rate, weight_decay)
        demo = demonstrate(table, batch.ids.reshape(mask.shape), mask, table.padding_idx, step)
    emit_report(padding_report.report(table, batch, mask, side, step, demo), to)
