"""embcli trace"""

from dataclasses import dataclass
from typing import Annotated

import typer

from embcli.cli.flags.declare import keywords, value, whole_number
from embcli.cli.flags.item_flags import ItemArguments, ItemFlags
from embcli.cli.flags.model_flags import Bidirectional
from embcli.cli.flags.output_flags import Code, OutputFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.cli.flags.text_source import OptionalSource, source_and_items
from embcli.cli.flags.torch_flags import Device
from embcli.commands.trace.command import DEFAULT_TAGS, MOST_LAYERS, Arch, trace
from embcli.output.emit import emit


@dataclass(frozen=True)
class ModelFlags:
    SECTION = "Model"

    arch: Annotated[Arch, value("--arch", "NAME", "The model: lstm or transformer.")] = "lstm"
    layers: Annotated[
        int | None,
        whole_number("--layers", "Layers. Default: 1 for lstm, 2 for transformer.", 1, MOST_LAYERS),
    ] = None
    bidirectional: Bidirectional = False
    tags: Annotated[
        int | None, whole_number("--tags", f"How many tags to score. Default: {DEFAULT_TAGS}.")
    ] = None
    heads: Annotated[
        int | None,
        whole_number("--heads", "Attention heads. Default: the width's largest divisor up to 8."),
    ] = None


def command(
    context: typer.Context,
    source: OptionalSource = None,
    items: ItemArguments = None,
    device: Device = "cpu",
    code: Code = False,
    *,
    model_flags: ModelFlags,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Follow items through an LSTM or a Transformer.

    Prints each stage's shape, type, device and values. The layers above the table are random, from
    --seed. If `train` saved SOURCE, its trained tagger runs instead, and the tags are shown.

    \b
    Examples:
      embcli trace --text "the cat sat the" --dim 5
      embcli trace sample:vocab the cat saw the dog --arch transformer
    """
    source, given = source_and_items(context, source, items, item_flags.text)
    to = output.for_code() if code else output.for_report()
    options = keywords(model_flags, item_flags, source_flags)
    emit(trace(source, given, device=device, code=code, **options), to)
