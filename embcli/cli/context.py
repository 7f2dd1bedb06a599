"""embcli context"""

from typing import Annotated

import typer

from embcli.cli.flags.declare import whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.torch_flags import Device
from embcli.commands.context.command import context
from embcli.commands.shared.items.given import Written
from embcli.output.emit import emit


def command(
    source: Annotated[str, typer.Argument(metavar="MODEL", help="hf:ORG/NAME, or a model folder.")],
    word: Annotated[str, typer.Argument(metavar="WORD", help="A word that every sentence holds.")],
    sentences: Annotated[
        list[str], typer.Argument(metavar="SENTENCE SENTENCE...", help="Each in quotes.")
    ],
    occurrence: Annotated[
        int | None, whole_number("--occurrence", "If a sentence repeats WORD, follow the Nth one.")
    ] = None,
    device: Device = "cpu",
    *,
    output: OutputFlags,
) -> None:
    """Follow a word through a pretrained model.

    Shows the cosine between the word's occurrences in the table, after the embedding block and
    after every layer. It loads the whole model, and never runs a repository's own code.

    \b
    Example:
      embcli context hf:sentence-transformers/all-MiniLM-L6-v2 bank \\
        "I sat on the bank of the river." "I deposited money at the bank today."
    """
    to = output.for_report()
    word, *texts = Written.of([word, *sentences])
    emit(context(source, word, texts, occurrence=occurrence, device=device), to)
