"""Train a small tagger, and see what that does to the table."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from embcli.commands.shared.calls import command
from embcli.commands.shared.opening import is_stdin, table_of
from embcli.commands.shared.options import (
    Bidirectional,
    DataEncoding,
    DataMember,
    Device,
    Force,
    SourceArgument,
)
from embcli.commands.shared.results import ReportResult
from embcli.commands.shared.saving import PathName, name_of_file
from embcli.commands.shared.torch_work import layer_seed, start_torch
from embcli.commands.train import report as train_report
from embcli.commands.train import tagging
from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import note, renaming_options, warn
from embcli.core.options import Argument, OpenOptions, Option
from embcli.core.table import Table
from embcli.formats.datasets.tagged import Sentence, read_tagged
from embcli.formats.safetensors import safetensors_file
from embcli.nn.tagger_shape import MOST_LAYERS, TaggerShape
from embcli.output.records import Records
from embcli.output.report import Column, Grid, Report, View
from embcli.sources import saved_tagger
from embcli.sources.files import STDIN
from embcli.sources.schemes import open_file
from embcli.storage.outputs import Outputs, check_output, writing

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords

__all__ = ["MOST_LAYERS", "Epoch", "TrainResult", "train"]

# Training holds each weight, its gradient, and Adam's two running averages.
_COPIES = 4
_WORRYING_UNKNOWN_SHARE = 0.2


class Epoch(NamedTuple):
    epoch: int
    loss: float
    accuracy: float | None


@dataclass(frozen=True)
class TrainResult(ReportResult):
    """Accuracies are measured on the held-out sentences, and are None if there are none."""

    output: str
    mode: Literal["scratch", "fine-tuned", "frozen"]
    seed: int
    tag_names: list[str]
    training_sentences: int
    held_out_sentences: int
    words: int
    unknown_words: int
    epochs: Records[Epoch]
    loss: float
    accuracy: float | None
    commonest_tag: str | None
    baseline_accuracy: float | None  # of always guessing that tag
    word_baseline_accuracy: float | None  # of guessing each word's own most frequent tag
    rows: int
    rows_looked_up: int
    rows_moved: int
    padding_row_moved: bool | None
    _table: Table = field(repr=False, compare=False)  # before training
    _shape: TaggerShape = field(repr=False)
    _weight_decay: float = field(repr=False)

    def render(self, view: View) -> Report:
        return train_report.report(self)


@command(
    OpenOptions,
    examples=[
        "embcli train sample:vocab sample:tagged -o scratch.safetensors",
        "embcli train sample:vectors sample:tagged --freeze -o fixed.safetensors",
    ],
)
def train(
    source: SourceArgument,
    data: Annotated[PathName, Argument("CoNLL-U, or a token and a tag on each line.", "DATA")],
    output: Annotated[PathName, Option("The .safetensors file to make.", "FILE")],
    *,
    to: Literal["safetensors"] | None = None,
    force: Force = False,
    freeze: Annotated[bool, Option("Keep the table fixed, and train only the layers.")] = False,
    epochs: Annotated[int, Option("Passes over the data.", least=1, most=100_000)] = 10,
    batch_size: Annotated[int, Option("Sentences in each training step.", least=1)] = 16,
    lr: Annotated[float, Option("AdamW's learning rate.", least=0, most=1000)] = 0.02,
    weight_decay: Annotated[
        float, Option("AdamW's weight decay, on every row.", least=0, most=1000)
    ] = 0.0,
    layers: Annotated[int, Option("LSTM layers.", least=1, most=MOST_LAYERS)] = 1,
    bidirectional: Bidirectional = False,
    held_out: Annotated[
        float, Option("The share of sentences kept for testing.", least=0, most=0.9)
    ] = 0.2,
    lowercase: Annotated[bool, Option("Put the words in lower case.")] = False,
    tag_column: Annotated[
        int | None, Option("The column that holds the tags, from 1.", least=2)
    ] = None,
    data_encoding: DataEncoding = None,
    data_member: DataMember = None,
    device: Device = "cpu",
    **options: "Unpack[SourceKeywords]",
) -> TrainResult:
    """Train a tagger, and see what it does to the table.

    A vocabulary as SOURCE is learned from scratch. A stored table is fine-tuned, or with `freeze`
    kept fixed. Every command opens the result: `trace` shows its tags, and `diff` what moved.

    In Python, `to="safetensors"` allows the output any suffix.
    """
    data, path = name_of_file(data, "the data"), Path(name_of_file(output, option("output")))
    if lr * weight_decay >= 1:
        raise EmbcliError(
            f"{option('lr')} times {option('weight_decay')} is 1 or more, so each step would wipe "
            "out every weight",
            f"Use a smaller {option('weight_decay')}, such as 0.01.",
        )
    if is_stdin(source) and is_stdin(data):
        raise EmbcliError("the source and the data cannot both be standard input", "Name a file.")
    table = table_of(source, options, seed_is_used=True)
    seed, no_cache = layer_seed(table, options), options.get("no_cache", False)
    reading = OpenOptions(encoding=data_encoding, member=data_member, no_cache=no_cache)
    sentences = _read_sentences(data, reading, tag_column, lowercase)
    _check_path(path, force, any_suffix=to is not None)
    sides = tagging.split(sentences, held_out, seed, data)
    examples = tagging.encode(table, sentences)
    _check_fit(table, examples, data, lowercase)
    shape = TaggerShape(table.dim, len(examples.tag_names), int(layers), bidirectional)
    _check_size(shape, examples, batch_size)
    if saved_tagger.has_tagger(table):
        note("only its table is used; the layers above it start anew", table.origin.source)

    where = start_torch(device)
    from embcli.commands.train.training import Training, TrainingSettings
    from embcli.nn.build import seeded_after

    settings = TrainingSettings(shape, freeze, epochs, batch_size, lr, weight_decay)
    with seeded_after(table, seed):
        outcome = Training(table, examples, settings, where).run(sides)
    trained, padding = table.with_layer(table.layer, outcome.matrix), table.padding_idx
    with writing(force) as outputs:
        safetensors_file.write(trained, path, outputs, *saved_tagger.describe(outcome.tagger))

    baselines = tagging.baselines(sentences, sides) if len(sides.held_out) else None
    history: dict[str, Column] = {"epoch": range(1, epochs + 1), "loss": outcome.losses}
    history |= {"accuracy": outcome.accuracies} if baselines else {}
    return TrainResult(
        output=str(path),
        mode="frozen" if freeze else "scratch" if table.is_fresh else "fine-tuned",
        seed=seed,
        tag_names=examples.tag_names,
        training_sentences=len(sides.training),
        held_out_sentences=len(sides.held_out),
        words=sum(len(words) for words, _ in sentences),
        unknown_words=examples.unknown_words,
        epochs=Records(Grid(history), Epoch),
        loss=outcome.losses[-1],
        accuracy=outcome.accuracies[-1],
        commonest_tag=baselines.commonest_tag if baselines else None,
        baseline_accuracy=baselines.overall if baselines else None,
        word_baseline_accuracy=baselines.per_word if baselines else None,
        rows=table.rows,
        rows_looked_up=len(outcome.looked_up),
        rows_moved=outcome.matrix.count_moved(),
        padding_row_moved=None if padding is None else outcome.matrix.has_moved(padding),
        _table=table,
        _shape=shape,
        _weight_decay=weight_decay,
    )


def _read_sentences(
    data: str, options: OpenOptions, tag_column: int | None, lowercase: bool
) -> list[Sentence]:
    with renaming_options(encoding="data_encoding", member="data_member"):
        sentences = read_tagged(open_file(data, options), options, tag_column)
    if lowercase:
        return [Sentence([word.lower() for word in words], tags) for words, tags in sentences]
    return sentences


def _check_path(path: Path, force: bool, any_suffix: bool) -> None:
    """Find out before training whether its result can be saved."""
    check_output(path, force)
    if str(path) == STDIN or not (any_suffix or path.suffix.lower() in ("", ".safetensors")):
        raise EmbcliError(
            f"cannot write {path}: a table with its tagger is saved as a safetensors file",
            "End the name in .safetensors. `convert` turns the table into other formats.",
        )
    if not path.exists() or path.is_file():
        # Create a temporary file and remove it: nothing else shows that the folder is writable.
        trial = Outputs(force)
        try:
            trial.create(path)
        except OSError as error:
            raise EmbcliError(
                f"cannot write {path}: {error.strerror}", "Check the folder's permissions."
            ) from error
        finally:
            trial.discard()


def _check_fit(table: Table, examples: tagging.TaggedExamples, data: str, lowercase: bool) -> None:
    share = examples.unknown_words / (examples.targets != tagging.NO_TAG).sum()
    hint = "Check that the token comes before the tag"
    hint += "" if lowercase else f", or try {option('lowercase', True)}"
    if share == 1:
        raise EmbcliError(f"no word of {data} is in {table.origin.source}", f"{hint}.")
    if share > _WORRYING_UNKNOWN_SHARE:
        warn(f"{share:.0%} of the words are not in {table.origin.source}. {hint}", data)
    if len(examples.tag_names) == 1:
        warn("every word has the same tag, so there is nothing to learn", data)


def _check_size(shape: TaggerShape, examples: tagging.TaggedExamples, batch_size: int) -> None:
    batch = examples.batch
    weights = shape.weight_count + len(set(batch.ids.tolist())) * shape.dim
    limits.LAYER_VALUES.check(
        _COPIES * weights,
        f"training {weights:,} weights takes {_COPIES} copies of each",
        f"Use a narrower table or fewer {option('layers')}.",
    )
    sentences, longest = min(batch_size, len(batch.lengths)), int(batch.lengths.max())
    limits.TORCH_VALUES.check(
        sentences * longest * (shape.dim + shape.layers * shape.output_width + shape.tags),
        f"a step of {sentences:,} x {longest:,} items and {shape.tags:,} tags",
        f"Use a smaller {option('batch_size')}, and check that a blank line follows each sentence.",
    )
