"""embcli padding"""

from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, keywords, real_number, value, whole_number
from embcli.cli.flags.item_flags import ItemArguments, ItemFlags
from embcli.cli.flags.output_flags import Code, OutputFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.cli.flags.text_source import OptionalSource, source_and_items
from embcli.commands.padding.command import padding
from embcli.commands.padding.result import Optimizer, PaddingSection
from embcli.core.batch import Side
from embcli.output.emit import emit


def command(
    context: typer.Context,
    source: OptionalSource = None,
    items: ItemArguments = None,
    side: Annotated[Side, value("--side", "SIDE", "Pad on the right or the left.")] = "right",
    length: Annotated[int | None, whole_number("--length", "Pad to this length.")] = None,
    optimizer: Annotated[Optimizer, value("--optimizer", "NAME", "sgd, adam or adamw.")] = "sgd",
    lr: Annotated[float, real_number("--lr", "The learning rate.", 0, 1000)] = 0.1,
    weight_decay: Annotated[
        float, real_number("--weight-decay", "The optimiser's weight decay.", 0, 1000)
    ] = 0.0,
    lstm: Annotated[bool, flag("--lstm", "Also show what padding does to an LSTM.")] = False,
    sparse: Annotated[bool, flag("--sparse", "Also show the gradient with sparse=True.")] = False,
    section: Annotated[
        PaddingSection | None,
        value(
            "--section", "NAME", "Print one part: row, batch, gradient, step, mean, sparse or lstm."
        ),
    ] = None,
    code: Code = False,
    *,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Show what padding and padding_idx do, by running torch.

    Pads a batch, then shows each row's gradient with and without padding_idx, one optimiser step,
    and the mean with and without the mask. With no items it makes up a small batch, and - reads
    one from standard input.

    \b
    Examples:
      embcli padding --text "the cat sat" "a dog" --dim 4
      embcli padding sample:tiny '[[1, 2, 3], [1]]' --side left --section lstm
      embcli padding hf:google-bert/bert-base-uncased --weight-decay 0.1
    """
    source, given = source_and_items(context, source, items, item_flags.text)
    to = output.for_code() if code else output.for_report()
    result = padding(
        source,
        given,
        side=side,
        length=length,
        optimizer=optimizer,
        lr=lr,
        weight_decay=weight_decay,
        lstm=lstm,
        sparse=sparse,
        section=section,
        code=code,
        **keywords(item_flags, source_flags),
    )
    emit(result, to)
