"""Follow items from the table through an LSTM tagger or a Transformer encoder."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.lookup import real_items
from embcli.commands.shared.calls import command
from embcli.commands.shared.describe import row_name
from embcli.commands.shared.items.example import example_ids
from embcli.commands.shared.items.given import Items
from embcli.commands.shared.items.written import ItemOptions
from embcli.commands.shared.options import (
    Bidirectional,
    Code,
    Device,
    ItemArguments,
    OptionalSource,
)
from embcli.commands.shared.programs.result import Program, offers_code
from embcli.commands.shared.results import ReportResult
from embcli.commands.shared.torch_work import layer_seed, start_torch
from embcli.commands.trace import report as trace_report
from embcli.commands.trace.stages import EncoderShape, Repeat, Stage, best_tags, find_repeat
from embcli.core import limits
from embcli.core.batch import Batch
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.nn.tagger_shape import MOST_LAYERS, TaggerShape, TrainedTagger
from embcli.output.records import when_present
from embcli.output.report import Report, View
from embcli.sources import saved_tagger

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import ItemKeywords

__all__ = ["DEFAULT_TAGS", "MOST_LAYERS", "Arch", "TraceResult", "trace"]

Arch = Literal["lstm", "transformer"]
Model = TaggerShape | TrainedTagger | EncoderShape

DEFAULT_TAGS, _DEFAULT_ENCODER_LAYERS, _MOST_DEFAULT_HEADS = 3, 2, 8


@dataclass(frozen=True, eq=False, kw_only=True)
class TraceResult(ReportResult):
    """The output of each stage. The first stage is the input IDs, and the second the lookup."""

    arch: Arch
    dim: int
    tags: int | None = when_present()
    layers: int
    bidirectional: bool | None = when_present()
    heads: int | None = when_present()
    trained: bool
    seed: int | None  # of the layers' random weights; None for a trained tagger
    tokens: list[list[str | None]]
    mask: Ids  # [sequences, length]: 1 for an item, and 0 for padding
    stages: tuple[Stage, ...]
    repeat: Repeat | None
    tag_names: list[str] | None = None
    predicted_tags: list[list[str | None]] | None = None
    _table: Table = field(repr=False)
    _batch: Batch = field(repr=False)
    _shape: TaggerShape | EncoderShape = field(repr=False)
    _guesses_next_word: bool = field(default=False, repr=False)
    _probabilities: list[float | None] = field(default_factory=list, repr=False)

    def render(self, view: View) -> Report:
        return trace_report.report(self)


@offers_code
@command(
    ItemOptions,
    OpenOptions,
    examples=[
        'embcli trace --text "the cat sat the" --dim 5',
        "embcli trace sample:vocab the cat saw the dog --arch transformer",
    ],
)
def trace(
    source: OptionalSource = None,
    items: ItemArguments = None,
    *,
    arch: Annotated[Arch, Option("The model: lstm or transformer.")] = "lstm",
    layers: Annotated[
        int | None,
        Option("Layers. Default: 1 for lstm, 2 for transformer.", least=1, most=MOST_LAYERS),
    ] = None,
    bidirectional: Bidirectional = False,
    tags: Annotated[
        int | None, Option(f"How many tags to score. Default: {DEFAULT_TAGS}.", least=1)
    ] = None,
    heads: Annotated[
        int | None,
        Option("Attention heads. Default: the width's largest divisor up to 8.", least=1),
    ] = None,
    device: Device = "cpu",
    code: Code = False,
    **options: "Unpack[ItemKeywords]",
) -> TraceResult | Program:
    """Follow items through an LSTM or a Transformer.

    Prints each stage's shape, type, device and values. The layers above the table are random, from
    `seed`. If `train` saved SOURCE, its trained LSTM runs instead, and its guesses are shown. With
    no items, it makes up an example with a repeated ID.
    """
    given = Items.of(items, options)
    if given.are_absent and source is not None:
        given.reject_options()
    table, given = given.with_table(source, options, has_default=True, seed_is_used=True)
    seed, for_lstm = layer_seed(table, options), {"tags": tags, "bidirectional": bidirectional}
    model: Model
    if arch == "transformer":
        reject_unused(for_lstm, f"it belongs to {option('arch', 'lstm')}")
        model = EncoderShape(table.dim, layers or _DEFAULT_ENCODER_LAYERS, _heads(heads, table.dim))
    else:
        reject_unused({"heads": heads}, f"it belongs to {option('arch', 'transformer')}")
        model = TaggerShape(table.dim, tags or DEFAULT_TAGS, layers or 1, bidirectional)
        if saved_tagger.has_tagger(table):
            unused = {"layers": layers, **for_lstm, "seed": options.get("seed")}
            reject_unused(unused, f"{table.origin.source} holds a trained tagger")
            model = saved_tagger.restore(table)
    shape = model.shape if isinstance(model, TrainedTagger) else model

    batch, is_real = _padded(table, None if given.are_absent else given.batch(table))
    if isinstance(model, EncoderShape):
        is_real = _attention_mask(table, batch, is_real)
    _check_size(is_real.shape, shape)
    if code:
        reject_unused({"device": device != "cpu"}, "the program runs on the CPU")
        return _program(source, table, batch, is_real, model, seed)
    stages, tokens = _run(table, batch, is_real, model, seed, device), batch.tokens(table)
    result = TraceResult(
        arch=arch,
        **shape._asdict(),
        trained=False,
        seed=seed,
        tokens=[list(tokens[span]) for span in batch.spans],
        mask=is_real.astype(np.int64),
        stages=tuple(stages),
        repeat=find_repeat(stages, is_real),
        _table=table,
        _batch=batch,
        _shape=shape,
    )
    if not isinstance(model, TrainedTagger):
        return result
    predicted, probabilities = best_tags(stages[-1], model.tag_names, is_real)
    return replace(
        result,
        trained=True,
        seed=None,
        tag_names=list(model.tag_names),
        predicted_tags=[predicted[span] for span in batch.spans],
        _probabilities=probabilities,
        _guesses_next_word=model.guesses_next_word,
    )


def _run(
    table: Table, batch: Batch, is_real: NDArray[np.bool_], model: Model, seed: int, device: str
) -> list[Stage]:
    where = start_torch(device)
    from embcli.commands.trace.tracer import Tracer

    tracer = Tracer(table, batch, is_real, where)
    if isinstance(model, EncoderShape):
        return tracer.transformer(model.layers, model.heads, seed)
    if isinstance(model, TrainedTagger):
        return tracer.trained_tagger(model)
    return tracer.new_tagger(model, seed)


def _program(
    source: object, table: Table, batch: Batch, is_real: NDArray[np.bool_], model: Model, seed: int
) -> Program:
    from embcli.commands.shared.programs.table import program_start
    from embcli.commands.trace.program import tagger, transformer

    start, ids = program_start(source, table, batch)
    if isinstance(model, EncoderShape):
        return Program(str(transformer(start, batch, ids, is_real, model, seed)))
    if isinstance(model, TrainedTagger):
        return Program(str(tagger(start, batch, ids, is_real, model.shape, model.weights)))
    return Program(str(tagger(start, batch, ids, is_real, model, seed)))


def _heads(wanted: int | None, dim: int) -> int:
    default = max(heads for heads in range(1, _MOST_DEFAULT_HEADS + 1) if dim % heads == 0)
    if wanted and dim % wanted:
        raise EmbcliError(
            f"{option('heads', wanted)} does not divide the table's width, {dim}",
            f"Each head takes an equal share of the columns: try {option('heads', default)}.",
        )
    return wanted or default


def _padded(table: Table, given: Batch | None) -> tuple[Batch, NDArray[np.bool_]]:
    if given is None:
        first, second, third = example_ids(table, 3)
        given = Batch.of([[first, second, third, first]])
    if not len(given.ids):
        raise EmbcliError(
            "there are no items to trace", "Give some, or none at all for an example."
        )
    if not given.lengths.all():
        raise EmbcliError(
            f"sequence {given.lengths.argmin()} is empty", "Give every sequence an item or more."
        )
    if table.padding_idx is None and given.is_ragged:
        note(f"with no padding row, ID {row_name(table, 0)} fills up the batch, and is ignored")
    return given.padded(table.padding_idx or 0)


def _attention_mask(table: Table, batch: Batch, was_given: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mask the padding ID at any position, unless a sequence would have nothing left to read."""
    is_real = was_given.copy()
    is_real[was_given] = real_items(table, batch.ids[was_given.ravel()])
    return np.where(is_real.any(axis=1, keepdims=True), is_real, was_given)


def _check_size(batch_shape: tuple[int, ...], shape: TaggerShape | EncoderShape) -> None:
    sequences, length = batch_shape
    dim = shape.dim
    if isinstance(shape, EncoderShape):
        # A layer has 4 x dim x dim weights in attention, and 8 x dim x dim in feed-forward.
        weights, columns = 12 * dim * dim * shape.layers, (3 + shape.layers) * dim
        limits.ATTENTION_VALUES.check(
            sequences * shape.heads * length**2,
            f"{sequences:,} x {length:,} items",
            "Use fewer or shorter sequences.",
        )
    else:
        weights, columns = shape.weight_count, dim + shape.output_width + shape.tags
    limits.LAYER_VALUES.check(
        weights,
        f"{weights:,} weights above a table {dim:,} wide",
        "Use a narrower table or a smaller model.",
    )
    limits.TORCH_VALUES.check(
        sequences * length * columns,
        f"{sequences * length:,} items x {columns:,} columns in all stages",
        "Use fewer items or a smaller model.",
    )
