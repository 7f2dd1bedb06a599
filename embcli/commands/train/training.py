"""Train the tagger, and with it the table.

The table is a weight like any other, with one difference: a step's gradient reaches only the rows
that the batch looked up. A row that no sentence uses never has a gradient, so Adam never moves it,
and a layer that holds just the corpus's rows trains exactly as the whole table would.

Weight decay is the exception. AdamW multiplies every weight by 1 - rate x decay at each step,
looked up or not. For the rows outside the layer, that is one multiplication at the end.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil, isfinite
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from embcli.analysis.rows_in_use import RowsInUse, rows_in_use
from embcli.commands.train.tagging import NO_TAG, Schedule, Split, TaggedExamples
from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import CastMatrix, Matrix
from embcli.core.messages import option
from embcli.core.notices import Advance, progress
from embcli.core.table import Table
from embcli.nn.devices import to_numpy
from embcli.nn.tagger import Tagger, embedding_of
from embcli.nn.tagger_shape import TaggerShape, TrainedTagger

_WIDEST_FOR_ONE_THREAD = 300


class TrainedMatrix(Matrix):
    """A table after training. Only the trained rows are in memory; the rest come from the source.

    `values` replaces the rows `ids`, which are sorted. Weight decay scales all the others.
    """

    def __init__(self, before: Matrix, ids: Ids, values: Values, decay: float) -> None:
        self._before, self._ids, self._values, self._decay = before, ids, values, decay
        self.shape, self.dtype = before.shape, dtypes.computing_dtype(before.dtype)

    def rows(self, ids: Ids) -> Values:
        return self._updated(self._before.rows(ids), ids)

    def read(self, start: int, stop: int) -> Values:
        return self._updated(self._before.read(start, stop), np.arange(start, stop))

    def for_scanning(self) -> Matrix:
        return TrainedMatrix(self._before.for_scanning(), self._ids, self._values, self._decay)

    def has_moved(self, row: int) -> bool:
        ids = np.array([row])
        return bool(_differing(self._before.rows(ids), self.rows(ids)))

    def count_moved(self) -> int:
        """Count the rows whose stored values differ from before."""
        before = self._before
        if self._decay == 1:
            return _differing(before.rows(self._ids), self.rows(self._ids)) if len(self._ids) else 0
        return sum(
            _differing(block, self._updated(block, np.arange(start, start + len(block))))
            for start, block in before.blocks("comparing")
        )

    def _updated(self, block: Values, ids: Ids) -> Values:
        trained = np.isin(ids, self._ids)
        rounded = CastMatrix(self._before, self.dtype).cast
        if self._decay != 1:
            block = rounded(block * self._decay)
        block[trained] = rounded(self._values[np.searchsorted(self._ids, ids[trained])])
        return block


def _differing(before: Values, after: Values) -> int:
    return int(((before != after) & ~np.isnan(before)).any(axis=1).sum())


@dataclass(frozen=True)
class TrainingOutcome:
    matrix: TrainedMatrix
    tagger: TrainedTagger | None
    losses: list[float]  # for each epoch, the mean over the training words
    accuracies: list[float | None]  # after each epoch; None with nothing held out
    looked_up: Ids  # the table's rows that the training sentences use


class _Step(NamedTuple):
    ids: torch.Tensor
    lengths: torch.Tensor
    targets: torch.Tensor


@contextmanager
def threads_for(dim: int) -> Iterator[None]:
    """Use one thread for a narrow model. Its steps are so small that more threads slow it down."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1 if dim <= _WIDEST_FOR_ONE_THREAD else usual)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def require_finite(table: Table, rows: RowsInUse) -> None:
    broken = np.flatnonzero(~np.isfinite(rows.weight).all(axis=1))
    if len(broken):
        raise EmbcliError(
            f"row {rows.ids[broken[0]]} of {table.origin.source} holds NaN or infinity, which "
            "training would spread to every weight",
            "`embcli check` lists such rows. Mend them, or use another table.",
        )


def require_finite_loss(loss: float) -> None:
    if not isfinite(loss):
        raise EmbcliError("the loss is no longer finite", f"Use a smaller {option('lr')}.")


class Training:
    """Make and run it inside `seeded_after`, which fixes the first weights and the shuffling."""

    def __init__(
        self,
        table: Table,
        examples: TaggedExamples,
        shape: TaggerShape,
        settings: Schedule,
        device: torch.device,
    ) -> None:
        self._table, self._examples = table, examples
        self._shape, self._settings, self._device = shape, settings, device
        self._rows = rows_in_use(table, examples.batch)
        require_finite(table, self._rows)
        lengths = examples.batch.lengths.tolist()
        self._ids = torch.from_numpy(self._rows.places).split(lengths)
        self._targets = torch.from_numpy(examples.targets).split(lengths)

        # A frozen table requires no gradient, so the optimiser leaves it alone.
        embedding = embedding_of(self._rows, settings.freeze)
        self._model = Tagger(embedding, shape).to(device, embedding.weight.dtype)
        self._optimizer = torch.optim.AdamW(
            self._model.parameters(),
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def run(self, sides: Split) -> TrainingOutcome:
        settings = self._settings
        steps = settings.epochs * ceil(len(sides.training) / settings.batch_size)
        looked_up = self._looked_up(sides.training)
        losses, accuracies = [], []
        with threads_for(self._shape.dim), progress("training", steps, "steps") as advance:
            for epoch in range(1, settings.epochs + 1):
                shuffled = sides.training[torch.randperm(len(sides.training)).numpy()]
                losses.append(self._epoch(shuffled, advance))
                if epoch < settings.epochs:
                    accuracies.append(self._accuracy(sides.held_out))
        matrix = self._matrix(looked_up, steps)
        # Measure the last accuracy on the table as it is saved, which may be rounded to 16 bits.
        saved = torch.from_numpy(matrix.rows(self._rows.ids))
        self._model.embedding.weight.detach()[: len(saved)].copy_(saved)
        accuracies.append(self._accuracy(sides.held_out))
        weights = self._model.upper_weights()
        tagger = TrainedTagger(self._shape, self._examples.tag_names, weights)
        return TrainingOutcome(matrix, tagger, losses, accuracies, looked_up)

    def _epoch(self, sentences: Ids, advance: Advance) -> float:
        total, words = 0.0, 0
        for step in self._steps(sentences):
            scores = self._model(step.ids, step.lengths)["linear"]
            loss = nn.functional.cross_entropy(
                scores.flatten(0, 1), step.targets.flatten(), ignore_index=NO_TAG
            )
            self._optimizer.zero_grad()
            loss.backward()
            if (gradient := self._model.embedding.weight.grad) is not None:
                # Words with no row use extra rows of zeros. Those are not saved, so keep them 0.
                gradient[len(self._rows.ids) :] = 0
            self._optimizer.step()
            count = int((step.targets != NO_TAG).sum())
            total, words = total + loss.item() * count, words + count
            require_finite_loss(total)
            advance(1)
        return total / words

    @torch.no_grad()
    def _accuracy(self, sentences: Ids) -> float | None:
        right = words = 0
        for step in self._steps(sentences):
            guesses = self._model(step.ids, step.lengths)["linear"].argmax(dim=-1)
            right += int((guesses == step.targets).sum())
            words += int((step.targets != NO_TAG).sum())
        return right / words if words else None

    def _steps(self, sentences: Ids) -> Iterator[_Step]:
        """Padded batches. The LSTM knows the sentences' lengths, and the loss ignores NO_TAG.

        Neither uses the padding's ID, so any ID will do for a table with no padding row.
        """
        size, filler = self._settings.batch_size, self._rows.padding_idx or 0
        for start in range(0, len(sentences), size):
            numbers = sentences[start : start + size].tolist()
            ids = [self._ids[number] for number in numbers]
            targets = [self._targets[number] for number in numbers]
            yield _Step(
                pad_sequence(ids, batch_first=True, padding_value=filler).to(self._device),
                torch.tensor([len(sentence) for sentence in ids]),
                pad_sequence(targets, batch_first=True, padding_value=NO_TAG).to(self._device),
            )

    def _looked_up(self, sentences: Ids) -> Ids:
        batch = self._examples.batch
        used = batch.ids[np.isin(batch.sequence_numbers, sentences)]
        return np.intersect1d(used, self._rows.ids)

    def _matrix(self, looked_up: Ids, steps: int) -> TrainedMatrix:
        settings = self._settings
        trained = looked_up[:0] if settings.freeze else looked_up
        values = to_numpy(self._model.embedding.weight)[np.searchsorted(self._rows.ids, trained)]
        shrink = 1 if settings.freeze else 1 - settings.learning_rate * settings.weight_decay
        return TrainedMatrix(self._table.stored, trained, values, shrink**steps)
