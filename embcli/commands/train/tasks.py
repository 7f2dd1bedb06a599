"""Each task from its files to its result. All input is checked before torch is imported.

With no source, the data gets a fresh table of its own words.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embcli.commands.shared.corpora import DATA_OPTIONS
from embcli.commands.shared.opening import SourceLike, open_options, table_of
from embcli.commands.shared.saving import OutputFile
from embcli.commands.shared.torch_work import layer_seed, start_torch
from embcli.commands.train import nearest_words, plain_text, tagging
from embcli.commands.train.result import Epoch, NeighborChange, Task, TrainResult
from embcli.commands.train.tagging import Schedule, Sentences, Split
from embcli.core import limits
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option
from embcli.core.notices import note, renaming_options, warn
from embcli.core.options import OpenOptions
from embcli.core.segment import SplitName
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.formats.datasets.tagged import Sentence, read_tagged
from embcli.formats.safetensors import safetensors_file
from embcli.nn.tagger_shape import TaggerShape, TrainedTagger
from embcli.output.records import Records
from embcli.output.report import Column, Grid, TokenColumn
from embcli.sources import new_vocab, saved_tagger
from embcli.sources.schemes import open_file
from embcli.storage.outputs import Outputs, check_output, writing

if TYPE_CHECKING:
    from embcli.commands.train.training import TrainingOutcome

# Training holds each weight, its gradient, and Adam's two running averages.
_COPIES = 4
_WORRYING_UNKNOWN_SHARE = 0.2
_DIM_FOR_TEXT = 32
_SPECIALS = ("<pad>", "<unk>")
_END_OF_SENTENCE = "</s>"
# By default, epochs go on until about this many words have been read.
_WORDS_READ = {"word2vec": 800_000, "next-word": 150_000}
_FEWEST_EPOCHS, _MOST_EPOCHS = {"word2vec": 5, "next-word": 3}, 100
_BATCH_SIZES = {"tag": 16, "word2vec": 1024, "next-word": 32}


class Settings(NamedTuple):
    """The options of `train`. None leaves the choice to the task."""

    task: Task
    output: Path
    to: str | None
    force: bool
    freeze: bool
    epochs: int | None
    batch_size: int | None
    lr: float
    weight_decay: float
    layers: int | None
    bidirectional: bool
    held_out: float | None
    lowercase: bool
    tag_column: int | None
    show: Sequence[str] | None
    split: SplitName | None
    min_count: int | None
    window: int | None
    negatives: int | None
    field: str | None
    reading: OpenOptions  # of the data
    device: str

    def schedule(self, usual_epochs: int) -> Schedule:
        epochs, size = self.epochs or usual_epochs, self.batch_size or _BATCH_SIZES[self.task]
        return Schedule(self.freeze, epochs, size, self.lr, self.weight_decay)


def train_tagger(
    source: "SourceLike | None", data: str, settings: Settings, options: Mapping[str, Any]
) -> TrainResult:
    sentences = _read_tagged(data, settings)
    if source is None:
        counts = Counter(word for words, _ in sentences for word in words)
        fresh = _for_own_vocabulary(options)
        table = new_vocab.from_counts(data, fresh, counts, 1, specials=_SPECIALS).table()
    else:
        table = _open(source, options)
    seed, file, label = layer_seed(table, options), _output(settings), plain_text.label_of(data)
    share = 0.2 if settings.held_out is None else settings.held_out
    sides = tagging.split(sentences, share, seed, label, "Put a blank line after each sentence")
    examples, words = tagging.encode(table, sentences), sum(len(each) for each, _ in sentences)
    hint = "Check that the token comes before the tag"
    _check_fit(table, examples.unknown_words / words, label, hint, settings)
    if len(examples.tag_names) == 1:
        warn("every word has the same tag, so there is nothing to learn", label)
    tags, schedule = len(examples.tag_names), settings.schedule(10)
    shape = TaggerShape(table.dim, tags, int(settings.layers or 1), settings.bidirectional)
    _check_size(
        shape, examples.batch, schedule, ", and check that a blank line follows each sentence"
    )

    device = start_torch(settings.device)
    from embcli.commands.train.training import Training
    from embcli.nn.build import seeded_after

    with seeded_after(table, seed):
        outcome = Training(table, examples, shape, schedule, device).run(sides)
    _save(table.with_layer(table.layer, outcome.matrix), outcome.tagger, file)
    result = _result(
        table, outcome, settings, seed, sides, sentences, words, examples.unknown_words
    )
    return replace(result, tag_names=examples.tag_names, _model=shape.described())


def train_on_text(
    source: "SourceLike | None", data: str, settings: Settings, options: Mapping[str, Any]
) -> TrainResult:
    table, batch, words, unknown_words = _read_text(source, data, settings, options)
    seed, file, task = layer_seed(table, options), _output(settings), settings.task
    epochs = ceil(_WORDS_READ[task] / len(batch.ids))
    schedule = settings.schedule(min(max(epochs, _FEWEST_EPOCHS[task]), _MOST_EPOCHS))
    shown = nearest_words.chosen_words(table, settings.show, batch)
    ids, sentences = np.unique(batch.ids), list[Sentence]()
    sides = Split(np.arange(len(batch.lengths)), np.arange(0))
    if task == "word2vec":
        window, negatives = settings.window or 5, settings.negatives or 5
        about = f"word2vec: skip-gram, a window of {window}, {negatives} negative samples"
        _check_weights(2 * len(ids) * table.dim, "Use a narrower table.")
        pairs = min(schedule.batch_size, 2 * window * len(batch.ids))
        hint = f"Use a smaller {option('batch_size')}."
        limits.TORCH_VALUES.check(pairs * table.dim, f"a step of {pairs:,} pairs", hint)
    else:
        batch = plain_text.in_short_sentences(batch)
        names = [*(each or "" for each in TokenColumn.of(table.vocab, ids).readable())]
        names.append(_END_OF_SENTENCE)
        shape = TaggerShape(table.dim, len(names), int(settings.layers or 1), False)
        about = f"next-word: LSTM, {counted(shape.layers, 'layer')}, with a tied head"
        _check_size(shape, batch, schedule, f", or drop rare words with {option('min_count')}")
        for places in np.split(np.searchsorted(ids, batch.ids), np.cumsum(batch.lengths)[:-1]):
            said = [names[place] for place in places.tolist()]
            sentences.append(Sentence(said, [*said[1:], _END_OF_SENTENCE]))
        label, hint = plain_text.label_of(data), "Put each sentence on its own line"
        sides = tagging.split(sentences, settings.held_out or 0, seed, label, hint)

    device = start_torch(settings.device)
    from embcli.commands.train.text_models import NextWord, Word2vec, fit, starting_rows
    from embcli.nn.build import seeded_after

    rows, lstm = starting_rows(table, batch, settings.freeze), None
    with seeded_after(table, seed):
        if task == "word2vec":
            outcome = fit(Word2vec(rows, batch, window, negatives), table, ids, schedule, device)
        else:
            model = NextWord(rows, batch, shape, sides, settings.freeze)
            outcome = fit(model, table, ids, schedule, device)
            lstm = TrainedTagger(shape, names, model.upper_weights(), guesses_next_word=True)
    trained = table.with_layer(table.layer, outcome.matrix)
    neighbors = nearest_words.before_and_after(table, trained, shown)
    _save(trained, lstm, file)
    result = _result(table, outcome, settings, seed, sides, sentences, words, unknown_words)
    return replace(result, neighbors=Records(neighbors, NeighborChange), _model=about)


def _open(source: SourceLike, options: Mapping[str, Any]) -> Table:
    table = table_of(source, options, seed_is_used=True)
    tagging.require_vocab(table)
    if saved_tagger.has_tagger(table):
        note("only its table is used; the layers above it start anew", table.origin.source)
    return table


def _for_own_vocabulary(options: Mapping[str, Any]) -> OpenOptions:
    given = open_options(options)
    given.reject(("vocab", "tokenizer", "source_format"), "a text alone makes its own vocabulary")
    return replace(given, dim=given.dim or _DIM_FOR_TEXT, encoding=None, member=None)


def _read_tagged(data: str, settings: Settings) -> list[Sentence]:
    with renaming_options(**DATA_OPTIONS):
        file = open_file(data, settings.reading)
        sentences = read_tagged(file, settings.reading, settings.tag_column)
    if settings.lowercase:
        return [Sentence([word.lower() for word in words], tags) for words, tags in sentences]
    return sentences


def _read_text(
    source: "SourceLike | None", data: str, settings: Settings, options: Mapping[str, Any]
) -> plain_text.EncodedText:
    reading = plain_text.Reading(
        settings.reading, settings.field, settings.split, settings.lowercase
    )
    label = plain_text.label_of(data)
    if source is None:
        own = _for_own_vocabulary(options)
        text = plain_text.with_own_vocabulary(data, reading, settings.min_count or 1, own)
    else:
        reject_unused({"min_count": settings.min_count}, "the source has its own vocabulary")
        text = plain_text.for_table(
            _open(source, options), data, reading, settings.task == "next-word"
        )
        hint = "Name the text alone to give each of its words a row"
        _check_fit(text.table, text.unknown_words / max(text.words, 1), label, hint, settings)
    if text.batch.lengths.max(initial=0) < 2:
        raise EmbcliError(
            f"no line of {label} has two known words, so no word has any company to learn from",
            "Give a text with a sentence on each line, such as sample:text.",
        )
    return text


def _output(settings: Settings) -> OutputFile:
    """Find out before training whether its result can be saved."""
    path, to = settings.output, settings.to
    check_output(path, settings.force)
    is_safetensors = to == "safetensors" if to else path.suffix.lower() in ("", ".safetensors")
    if settings.task != "word2vec" and not is_safetensors:
        raise EmbcliError(
            f"cannot write {path}: a table with its LSTM is saved as a safetensors file",
            "End the name in .safetensors. `convert` turns the table into other formats.",
        )
    file = OutputFile.checked(path, "safetensors" if is_safetensors else to, settings.force)
    if not path.exists() or path.is_file():
        # Create a temporary file and remove it: nothing else shows that the folder is writable.
        trial = Outputs(settings.force)
        try:
            trial.create(path)
        except OSError as error:
            raise EmbcliError(
                f"cannot write {path}: {error.strerror}", "Check the folder's permissions."
            ) from error
        finally:
            trial.discard()
    return file


def _save(table: Table, lstm: TrainedTagger | None, file: OutputFile) -> None:
    if lstm is None:
        file.save(table)
        return
    with writing(file.force) as outputs:
        safetensors_file.write(table, file.path, outputs, *saved_tagger.describe(lstm))


def _check_fit(table: Table, unknown: float, data: str, hint: str, settings: Settings) -> None:
    hint += "" if settings.lowercase else f", or try {option('lowercase', True)}"
    if unknown == 1:
        raise EmbcliError(f"no word of {data} is in {table.origin.source}", f"{hint}.")
    if unknown > _WORRYING_UNKNOWN_SHARE:
        warn(f"{unknown:.0%} of the words are not in {table.origin.source}. {hint}", data)


def _check_weights(weights: int, hint: str) -> None:
    what = f"training {weights:,} weights takes {_COPIES} copies of each"
    limits.LAYER_VALUES.check(_COPIES * weights, what, hint)


def _check_size(shape: TaggerShape, batch: Batch, schedule: Schedule, more_advice: str) -> None:
    weights = shape.weight_count + len(np.unique(batch.ids)) * shape.dim
    _check_weights(weights, f"Use a narrower table or fewer {option('layers')}.")
    sentences, longest = min(schedule.batch_size, len(batch.lengths)), int(batch.lengths.max())
    limits.TORCH_VALUES.check(
        sentences * longest * (shape.dim + shape.layers * shape.output_width + shape.tags),
        f"a step of {sentences:,} x {longest:,} items and {shape.tags:,} possible answers",
        f"Use a smaller {option('batch_size')}{more_advice}.",
    )


def _result(
    table: Table,
    outcome: "TrainingOutcome",
    settings: Settings,
    seed: int,
    sides: Split,
    sentences: Sentences,
    words: int,
    unknown_words: int,
) -> TrainResult:
    """What the tasks have in common."""
    baselines = tagging.baselines(sentences, sides) if len(sides.held_out) else None
    history: dict[str, Column] = {
        "epoch": range(1, len(outcome.losses) + 1),
        "loss": outcome.losses,
    }
    history |= {"accuracy": outcome.accuracies} if baselines else {}
    padding = table.padding_idx
    return TrainResult(
        output=str(settings.output),
        mode="frozen" if settings.freeze else "scratch" if table.is_fresh else "fine-tuned",
        seed=seed,
        tag_names=[],
        training_sentences=len(sides.training),
        held_out_sentences=len(sides.held_out),
        words=words,
        unknown_words=unknown_words,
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
        task=settings.task,
        _table=table,
        _model="",
        _weight_decay=settings.weight_decay,
    )
