"""embcli train"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from embcli.analysis import tagging
from embcli.cli.flags.declare import flag, real_number, value, whole_number
from embcli.cli.flags.model_flags import Bidirectional, weight_count
from embcli.cli.flags.output_flags import Force, ReportFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.cli.flags.torch_flags import Device, running_torch
from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions, seed_or_default
from embcli.core.table import Table
from embcli.core.tagger import MOST_LAYERS, TaggerShape
from embcli.formats.datasets.tagged import Sentence, read_tagged
from embcli.formats.safetensors import safetensors_file, saved_tagger
from embcli.output.emit import emit_report
from embcli.reports import train_report
from embcli.sources.archives import unpack
from embcli.sources.files import STDIN, open_blob
from embcli.storage.outputs import Outputs, check_output, writing

# Training holds each weight, its gradient, and Adam's two averages of that.
_COPIES = 4
_WORRYING_UNKNOWN_SHARE = 0.2


@dataclass(frozen=True)
class DataFlags:
    SECTION = "Data"

    held_out: Annotated[
        float, real_number("--held-out", "The share of sentences kept for testing.", 0, 0.9)
    ] = 0.2
    lowercase: Annotated[bool, flag("--lowercase", "Put the words in lower case.")] = False
    tag_column: Annotated[
        int | None, whole_number("--tag-column", "The tags' column: 5 for CoNLL-U's XPOS.", 2)
    ] = None
    data_encoding: Annotated[
        str | None, value("--data-encoding", "NAME", "As --encoding, for DATA.")
    ] = None
    data_member: Annotated[str | None, value("--data-member", "NAME", "As --member, for DATA.")] = (
        None
    )

    def read(self, data: str, no_cache: bool) -> list[Sentence]:
        options = OpenOptions(
            encoding=self.data_encoding, member=self.data_member, no_cache=no_cache
        )
        try:
            sentences = read_tagged(unpack(open_blob(data), options), options, self.tag_column)
        except EmbcliError as error:
            # The shared readers name the options of a source, and DATA has its own.
            raise error.renaming(encoding="data_encoding", member="data_member") from error
        if self.lowercase:
            return [Sentence([word.lower() for word in words], tags) for words, tags in sentences]
        return sentences


@dataclass(frozen=True)
class TrainingFlags:
    SECTION = "Training"

    freeze: Annotated[bool, flag("--freeze", "Keep the table fixed.")] = False
    epochs: Annotated[int, whole_number("--epochs", "Passes over the data.", 1, 100_000)] = 10
    batch_size: Annotated[int, whole_number("--batch-size", "Sentences in a step.")] = 16
    learning_rate: Annotated[float, real_number("--lr", "AdamW's learning rate.", 0, 1000)] = 0.02
    weight_decay: Annotated[
        float, real_number("--weight-decay", "Shrinks every row, looked up or not.", 0, 1000)
    ] = 0.0
    layers: Annotated[int, whole_number("--layers", "LSTM layers.", 1, MOST_LAYERS)] = 1
    bidirectional: Bidirectional = False

    def __post_init__(self) -> None:
        if self.learning_rate * self.weight_decay >= 1:
            raise EmbcliError(
                "--lr times --weight-decay is 1 or more, so each step would wipe out every weight",
                "Use a smaller --weight-decay, such as 0.01.",
            )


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
      embcli train samples/vocab.txt samples/tagged.txt -o scratch.safetensors
      embcli train glove.txt data.conllu --freeze -o fixed.safetensors
    """
    if source == data == STDIN:
        raise EmbcliError("the source and the data cannot both be standard input", "Name a file.")
    table = source_flags.open(source, seed_is_used=True)
    sentences = data_flags.read(data, source_flags.no_cache)
    to = output.for_report()
    _check_path(path, force)
    seed = seed_or_default(source_flags.seed)
    sides = tagging.split(sentences, data_flags.held_out, seed, data)
    examples = tagging.encode(table, sentences)
    _check_fit(table, examples, data, data_flags.lowercase)
    shape = TaggerShape(table.dim, len(examples.tag_names), training.layers, training.bidirectional)
    _check_size(shape, examples, training.batch_size)
    if saved_tagger.has_tagger(table):
        note("only its table is used; the layers above it start anew", table.origin.source)
    with running_torch():
        from embcli.nn.devices import resolve_device
        from embcli.nn.train import Settings, Training

        where = resolve_device(device)
    settings = Settings(
        shape,
        training.freeze,
        training.epochs,
        training.batch_size,
        training.learning_rate,
        training.weight_decay,
        seed,
    )
    outcome = Training(table, examples, settings, where).run(sides)
    trained = replace(table, matrix=outcome.matrix)
    with writing(force) as outputs:
        safetensors_file.write(trained, path, outputs, *saved_tagger.describe(outcome.tagger))
    corpus = train_report.Corpus(sentences, sides, examples.unknown_words)
    emit_report(train_report.report(table, corpus, settings, outcome, path), to)


def _check_path(path: Path, force: bool) -> None:
    check_output(path, force)
    if str(path) == STDIN or path.suffix.lower() not in ("", ".safetensors"):
        raise EmbcliError(
            f"cannot write {path}: a table with its tagger is saved as a safetensors file",
            "End the name in .safetensors. `convert` turns the table into other formats.",
        )
    if not path.exists() or path.is_file():
        # Only making a file shows that the folder takes one. It is never given its name.
        trial = Outputs(force)
        try:
            trial.create(path)
        except OSError as error:
            raise EmbcliError(
                f"cannot write {path}: {error.strerror}", "Check the folder's permissions."
            ) from error
        finally:
            trial.discard()


def _check_fit(table: Table, examples: tagging.Examples, data: str, lowercase: bool) -> None:
    share = examples.unknown_words / (examples.targets != tagging.NO_TAG).sum()
    hint = "Check that the token comes before the tag"
    hint += "" if lowercase else ", or try --lowercase"
    if share == 1:
        raise EmbcliError(f"no word of {data} is in {table.origin.source}", f"{hint}.")
    if share > _WORRYING_UNKNOWN_SHARE:
        warn(f"{share:.0%} of the words are not in {table.origin.source}. {hint}", data)
    if len(examples.tag_names) == 1:
        warn("every word has the same tag, so there is nothing to learn", data)


def _check_size(shape: TaggerShape, examples: tagging.Examples, batch_size: int) -> None:
    batch = examples.batch
    weights = weight_count(shape) + len(set(batch.ids.tolist())) * shape.dim
    limits.LAYER_VALUES.check(
        _COPIES * weights,
        f"training {weights:,} weights takes {_COPIES} copies of each",
        "Use a narrower table or fewer --layers.",
    )
    sentences, longest = min(batch_size, len(batch.lengths)), int(batch.lengths.max())
    limits.TORCH_VALUES.check(
        sentences * longest * (shape.dim + shape.layers * shape.output_width + shape.tags),
        f"a step of {sentences:,} x {longest:,} items and {shape.tags:,} tags",
        "Use a smaller --batch-size, and check that a blank line follows each sentence.",
    )
