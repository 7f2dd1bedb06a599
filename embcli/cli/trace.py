"""embcli trace"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.examples import example_ids
from embcli.analysis.lookup import real_items
from embcli.cli.flags.declare import value, whole_number
from embcli.cli.flags.model_flags import Bidirectional, weight_count
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.cli.flags.torch_flags import Device, running_torch
from embcli.cli.inputs.items import ItemFlags, Items, check_stdin, read_batch
from embcli.cli.inputs.items import given as items_given
from embcli.core import limits
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.notices import note
from embcli.core.options import seed_or_default
from embcli.core.table import Table
from embcli.core.tagger import MOST_LAYERS, TaggerShape, TrainedTagger
from embcli.formats.safetensors import saved_tagger
from embcli.output.emit import emit_report
from embcli.reports.describe import row_name
from embcli.reports.trace_report import EncoderShape, TraceReport

_USUAL_TAGS, _USUAL_ENCODER_LAYERS, _MOST_USUAL_HEADS = 3, 2, 8

Model = TaggerShape | TrainedTagger | EncoderShape


@dataclass(frozen=True)
class ModelFlags:
    SECTION = "Model"

    arch: Annotated[
        Literal["lstm", "transformer"], value("--arch", "NAME", "lstm or transformer.")
    ] = "lstm"
    layers: Annotated[
        int | None,
        whole_number("--layers", "By default 1 for lstm and 2 for transformer.", 1, MOST_LAYERS),
    ] = None
    bidirectional: Bidirectional = False
    tags: Annotated[
        int | None, whole_number("--tags", f"The tagger's classes.  [default: {_USUAL_TAGS}]")
    ] = None
    heads: Annotated[
        int | None,
        whole_number("--heads", "Attention heads. By default the most, up to 8, that fit."),
    ] = None

    def model_for(self, table: Table, seed: int | None) -> Model:
        tagger_only = {"tags": self.tags, "bidirectional": self.bidirectional}
        if self.arch == "transformer":
            reject_unused(tagger_only, "it belongs to --arch lstm")
            layers = self.layers or _USUAL_ENCODER_LAYERS
            return EncoderShape(table.dim, layers, self._heads(table.dim))
        reject_unused({"heads": self.heads}, "it belongs to --arch transformer")
        if not saved_tagger.has_tagger(table):
            tags = self.tags or _USUAL_TAGS
            return TaggerShape(table.dim, tags, self.layers or 1, self.bidirectional)
        reject_unused(
            {"layers": self.layers, **tagger_only, "seed": seed},
            f"{table.origin.source} holds a trained tagger",
        )
        return saved_tagger.restore(table)

    def _heads(self, dim: int) -> int:
        usual = max(heads for heads in range(1, _MOST_USUAL_HEADS + 1) if dim % heads == 0)
        if self.heads and dim % self.heads:
            raise EmbcliError(
                f"--heads {self.heads} does not divide the table's width, {dim}",
                f"Each head takes an equal share of the columns: try --heads {usual}.",
            )
        return self.heads or usual


def command(
    source: SourceArgument,
    items: Items = None,
    device: Device = "cpu",
    *,
    model_flags: ModelFlags,
    item_flags: ItemFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Follow items through an LSTM or a Transformer.

    Prints each stage's shape, type, device and values. The layers above the table are drawn from
    --seed, unless SOURCE was saved by `train`: then its tagger runs, and the tags are shown.

    \b
    Examples:
      embcli trace samples/tiny.txt 0 1 2 3 1 --dim 5
      embcli trace samples/vocab.txt the cat saw the dog --arch transformer
    """
    check_stdin(source, items, has_default=True)
    if not items:
        items_given(items, item_flags).reject_options()
    table = source_flags.open(source, seed_is_used=True)
    to = output.for_report()
    model = model_flags.model_for(table, source_flags.seed)
    batch, is_real = _padded(table, read_batch(table, items, item_flags) if items else None)
    if isinstance(model, EncoderShape):
        is_real = _attention_mask(table, batch, is_real)
    _check_size(is_real.shape, model)
    seed = seed_or_default(source_flags.seed)
    with running_torch():
        from embcli.nn.devices import resolve_device
        from embcli.nn.trace import Tracer

        where = resolve_device(device)
    tracer = Tracer(table, batch, is_real, where)
    if isinstance(model, EncoderShape):
        stages = tracer.transformer(model.layers, model.heads, seed)
    elif isinstance(model, TrainedTagger):
        stages = tracer.trained_tagger(model)
    else:
        stages = tracer.new_tagger(model, seed)
    emit_report(TraceReport(table, batch, is_real, model, seed, stages).report(), to)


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
    """Hide the padding ID wherever it stands, unless a sequence would have nothing to attend to."""
    is_real = was_given.copy()
    is_real[was_given] = real_items(table, batch.ids[was_given.ravel()])
    return np.where(is_real.any(axis=1, keepdims=True), is_real, was_given)


def _check_size(batch_shape: tuple[int, ...], model: Model) -> None:
    sequences, length = batch_shape
    shape = model.shape if isinstance(model, TrainedTagger) else model
    dim = shape.dim
    if isinstance(shape, EncoderShape):
        # Attention has four dim x dim matrices, and the feed-forward block two of four times that.
        weights, columns = 12 * dim * dim * shape.layers, (3 + shape.layers) * dim
        limits.ATTENTION_VALUES.check(
            sequences * shape.heads * length**2,
            f"{sequences:,} x {length:,} items",
            "Use fewer or shorter sequences.",
        )
    else:
        weights, columns = weight_count(shape), dim + shape.output_width + shape.tags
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
