"""embcli compare-onehot"""

from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, keywords, real_number, value
from embcli.cli.flags.item_flags import ItemArguments, ItemFlags
from embcli.cli.flags.output_flags import Code, OutputFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.cli.flags.text_source import OptionalSource, source_and_items
from embcli.cli.flags.torch_flags import Device
from embcli.commands.compare_onehot.command import compare_onehot
from embcli.commands.compare_onehot.result import OneHotSection
from embcli.output.emit import emit


def command(
    context: typer.Context,
    source: OptionalSource = None,
    items: ItemArguments = None,
    max_norm: Annotated[
        float | None, real_number("--max-norm", "Pass max_norm to nn.Embedding.", 0)
    ] = None,
    scale_grad_by_freq: Annotated[
        bool, flag("--scale-grad-by-freq", "Pass scale_grad_by_freq=True to nn.Embedding.")
    ] = False,
    device: Device = "cpu",
    section: Annotated[
        OneHotSection | None,
        value(
            "--section",
            "NAME",
            "Print one part: onehot, product, values, gradient, cost or differences.",
        ),
    ] = None,
    code: Code = False,
    *,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> int:
    """Show that a lookup equals a one-hot vector times the table.

    Computes nn.Embedding(ids), and one_hot(ids) through an nn.Linear that holds the transposed
    table. Shows the multiplication, compares the values, the gradients and the cost, and explains
    each difference. Exits with 1 if the values differ.

    \b
    Examples:
      embcli compare-onehot --text "the cat sat the" --dim 3
      embcli compare-onehot random:4x5 2 --section product
      embcli compare-onehot hf:openai-community/gpt2 --text "Hello world"
    """
    source, given = source_and_items(context, source, items, item_flags.text)
    to = output.for_code() if code else output.for_report()
    result = compare_onehot(
        source,
        given,
        max_norm=max_norm,
        scale_grad_by_freq=scale_grad_by_freq,
        device=device,
        section=section,
        code=code,
        **keywords(item_flags, source_flags),
    )
    emit(result, to)
    return 0 if code or result.equal else 1
