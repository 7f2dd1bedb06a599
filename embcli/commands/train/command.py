"""Train a table on a small task, and see what that does to its rows."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from embcli.commands.shared.calls import command
from embcli.commands.shared.opening import SourceLike, is_stdin, source_of
from embcli.commands.shared.options import (
    Bidirectional,
    CorpusField,
    DataEncoding,
    DataMember,
    Device,
    Force,
)
from embcli.commands.shared.saving import PathName, SavedFormat, name_of_file
from embcli.commands.train.result import Task, TrainResult
from embcli.commands.train.tasks import Settings, train_on_text, train_tagger
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option, retry
from embcli.core.notices import Silence, listening
from embcli.core.options import Argument, OpenOptions, Option
from embcli.core.segment import SplitName
from embcli.core.urls import shown_name
from embcli.nn.tagger_shape import MOST_LAYERS

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords

__all__ = ["TrainResult", "train"]

_TEXT, _OUTPUT = "Plain text", "trained.safetensors"
_WORD = r"[^\s,。]*|[,。]"
_TEXT_OPTIONS = ("show", "field", "split", "min_count")
# The options that not every task takes.
_OPTIONS_OF = {
    "tag": ("freeze", "layers", "bidirectional", "held_out", "tag_column"),
    "word2vec": ("window", "negatives", *_TEXT_OPTIONS),
    "next-word": ("freeze", "layers", "held_out", *_TEXT_OPTIONS),
}


@command(
    OpenOptions,
    examples=[
        "embcli train sample:text --task word2vec -o words.safetensors",
        "embcli train sample:text --task next-word --show king -o lstm.safetensors",
        "embcli train sample:vocab sample:tagged -o scratch.safetensors",
        "embcli train sample:vectors sample:tagged --freeze -o fixed.safetensors",
    ],
)
def train(
    source: Annotated[
        SourceLike,
        Argument("A vocabulary or a table. Or the text alone, to use its own words.", "SOURCE"),
    ],
    data: Annotated[
        "PathName | None",
        Argument(
            "To tag: CoNLL-U, or a token and a tag on each line. Otherwise, a sentence on each.",
            "[DATA]",
        ),
    ] = None,
    output: Annotated[
        "PathName | None", Option("The .safetensors file to make. Required.", "FILE")
    ] = None,
    *,
    task: Annotated[Task, Option("What to learn: tag, word2vec or next-word.")] = "tag",
    to: SavedFormat = None,
    force: Force = False,
    freeze: Annotated[bool, Option("Keep the table fixed, and train only the layers.")] = False,
    epochs: Annotated[
        int | None,
        Option("Passes over the data: 10 to tag, and more for less text.", least=1, most=100_000),
    ] = None,
    batch_size: Annotated[
        int | None,
        Option(
            "Sentences in each step: 16, or 32 for next-word. For word2vec, 1,024 pairs.", least=1
        ),
    ] = None,
    lr: Annotated[
        float | None,
        Option("AdamW's learning rate: 0.02, or 0.01 for word2vec.", least=0, most=1000),
    ] = None,
    weight_decay: Annotated[
        float, Option("AdamW's weight decay, on every row.", least=0, most=1000)
    ] = 0.0,
    layers: Annotated[
        int | None, Option("LSTM layers. Default: 1.", least=1, most=MOST_LAYERS)
    ] = None,
    bidirectional: Bidirectional = False,
    held_out: Annotated[
        float | None,
        Option("The share of sentences kept for testing: 0.2 to tag, or none.", least=0, most=0.9),
    ] = None,
    lowercase: Annotated[bool, Option("Put the words in lower case.")] = False,
    tag_column: Annotated[
        int | None, Option("The column that holds the tags, from 1.", least=2)
    ] = None,
    show: Annotated[
        str | Sequence[str] | None,
        Option("Show this word's neighbours. May be repeated.", "WORD", many=True, section=_TEXT),
    ] = None,
    split: Annotated[
        SplitName | None,
        Option("Split by words (the default), whitespace or char.", "HOW", section=_TEXT),
    ] = None,
    min_count: Annotated[
        int | None,
        Option("For a text alone: drop words seen fewer than N times.", least=1, section=_TEXT),
    ] = None,
    window: Annotated[
        int | None,
        Option("word2vec's words on each side. Default: 5.", least=1, most=100, section=_TEXT),
    ] = None,
    negatives: Annotated[
        int | None,
        Option("word2vec's random words per pair. Default: 5.", least=1, most=100, section=_TEXT),
    ] = None,
    field: CorpusField = None,
    data_encoding: DataEncoding = None,
    data_member: DataMember = None,
    device: Device = "cpu",
    **options: "Unpack[SourceKeywords]",
) -> TrainResult:
    """Train a table, and see where its rows get their meaning.

    word2vec (skip-gram) and next-word (an LSTM language model) learn from plain text, and show a
    few words' neighbours before and after. A text alone gets a table of its own words, 32 wide. tag
    trains a tagger on tagged words.

    A vocabulary as SOURCE is learned from scratch. A stored table is fine-tuned, or with `freeze`
    kept fixed. Every command opens the result: `neighbors` searches it, `trace` shows its guesses,
    and `diff` what moved.
    """
    if (
        data is not None
        and isinstance(source, str)
        and source in _OPTIONS_OF
        and not os.path.lexists(source)
    ):
        again = retry(source=os.fspath(data), data=None, task=source, output=str(output or _OUTPUT))
        raise EmbcliError(
            f"{source}: no such file or folder", f"{option('task')} names the task.{again}"
        )
    if output is None:
        raise EmbcliError(
            "there is nowhere to save the trained table",
            f"Name a file with {option('output')}.{retry(output=_OUTPUT)}",
        )
    if is_stdin(source) and is_stdin(data):
        raise EmbcliError("the source and the data cannot both be standard input", "Name a file.")
    name = name_of_file(source if data is None else data, "the data")
    is_alone = data is None or _is_same_file(source, name)
    if is_alone:  # The data is the source too, so the options of either may say how to read it.
        data_encoding = data_encoding or options.get("encoding")
        data_member = data_member or options.get("member")
    settings = Settings(
        task=task,
        output=Path(name_of_file(output, option("output"))),
        to=to,
        force=force,
        freeze=freeze,
        epochs=epochs,
        batch_size=batch_size,
        lr=(0.01 if task == "word2vec" else 0.02) if lr is None else lr,
        weight_decay=weight_decay,
        layers=layers,
        bidirectional=bidirectional,
        held_out=held_out,
        lowercase=lowercase,
        tag_column=tag_column,
        show=[show] if isinstance(show, str) else show or None,
        split=split,
        min_count=min_count,
        window=window,
        negatives=negatives,
        field=field,
        reading=OpenOptions(
            encoding=data_encoding, member=data_member, no_cache=options.get("no_cache", False)
        ),
        device=device,
    )
    _check_settings(settings)
    run = train_tagger if task == "tag" else train_on_text
    try:
        return run(None if is_alone else source, name, settings, options)
    except EmbcliError as error:
        if is_alone and (kind := _kind_of_source(name)):
            sample = "sample:tagged" if task == "tag" else "sample:text"
            sample += "-ja" * (name.startswith("sample:") and name.endswith("-ja"))
            raise EmbcliError(
                f"{shown_name(name)} is a {kind}, and there is no data to train it on",
                f"Name the data after it, such as {sample}.{retry(data=sample)}",
            ) from error
        raise


def _kind_of_source(name: str) -> str | None:
    """None if the file may be data."""
    if is_stdin(name):
        return None
    with suppress(EmbcliError), listening(Silence()):
        source = source_of(name, {})
        if source.tensors:
            return "table"
        # Any text reads as a vocabulary with a token on each line, but data has longer lines.
        vocab = source.table().vocab
        first = vocab.tokens.at(range(min(len(vocab), 200)))
        if vocab.tokenizer or all(re.fullmatch(_WORD, token or "") for token in first):
            return "vocabulary"
    return None


def _is_same_file(source: SourceLike, data: str) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return os.path.realpath(source) == os.path.realpath(data)


def _check_settings(settings: Settings) -> None:
    task, given = settings.task, settings._asdict()
    if task == "next-word":
        why = "an LSTM that read from the right would see the word that it is to guess"
        reject_unused({"bidirectional": settings.bidirectional}, why)
    given["held_out"] = settings.held_out or None  # Every task can hold out nothing.
    for other, names in _OPTIONS_OF.items():
        unfit = {name: given[name] for name in names if name not in _OPTIONS_OF[task]}
        reject_unused(unfit, f"it is for {option('task', other)}, and the task is {task}")
    if settings.lr * settings.weight_decay >= 1:
        raise EmbcliError(
            f"{option('lr')} times {option('weight_decay')} is 1 or more, so each step would wipe "
            "out every weight",
            f"Use a smaller {option('weight_decay')}, such as 0.01.",
        )
