"""embcli train"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, keywords, real_number, value, whole_number
from embcli.cli.flags.model_flags import Bidirectional
from embcli.cli.flags.output_flags import Force, ReportFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.cli.flags.torch_flags import Device
from embcli.commands.train.command import MOST_LAYERS, train
from embcli.output.emit import emit


@dataclass(frozen=True)
class DataFlags:
    SECTION = "Data"

    held_out: Annotated[
        float, real_number("--held-out", "The share of sentences kept for testing.", 0, 0.9)
    ] = 0.2
    lowercase: Annotated[bool, flag("--lowercase", "Put the words in lower case.")] = False
    tag_column: Annotated[
        int | None, whole_number("--tag-column", "The column that holds the tags, from 1.", 2)
    ] = None
    data_encoding: Annotated[
        str | None, value("--data-encoding", "NAME", "The encoding of DATA, if not UTF-8.")
    ] = None
    data_member: Annotated[
        str | None, value("--data-member", "NAME", "The file to read, if DATA is an archive.")
    ] = None


@dataclass(frozen=True)
class TrainingFlags:
    SECTION = "Training"

    freeze: Annotated[
        bool, flag("--freeze", "Keep the table fixed, and train only the layers.")
    ] = False
    epochs: Annotated[int, whole_number("--epochs", "Passes over the data.", 1, 100_000)] = 10
    batch_size: Annotated[int, whole_number("--batch-size", "Sentences in each training step.")] = (
        16
    )
    lr: Annotated[float, real_number("--lr", "AdamW's learning rate.", 0, 1000)] = 0.02
    weight_decay: Annotated[
        float, real_number("--weight-decay", "AdamW's weight decay, on every row.", 0, 1000)
    ] = 0.0
    layers: Annotated[int, whole_number("--layers", "LSTM layers.", 1, MOST_LAYERS)] = 1
    bidirectional: Bidirectional = False


def command(
    source: SourceArgument,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="CoNLL-U, or a token and a tag on each line.")
    ],
    path: Annotated[Path, value("--output", "FILE", "The .safetensors file to make.", "-o")],
    force: Force = False,
    device: Device = "cpu",
    *,
    training: TrainingFlags,
    data_flags: DataFlags,
    source_flags: SourceFlags,
    output: ReportFlags,
) -> None:
    """Train a tagger, and see what it does to the table.

    A vocabulary as SOURCE is learned from scratch. A stored table is fine-tuned, or with --freeze
    kept fixed. Every command opens the result: `trace` shows its tags, and `diff` what moved.

    \b
    Examples:
      embcli train sample:vocab sample:tagged -o scratch.safetensors
      embcli train sample:vectors sample:tagged --freeze -o fixed.safetensors
    """
    to = output.for_report()
    options = keywords(training, data_flags, source_flags)
    emit(train(source, data, path, force=force, device=device, **options), to)
