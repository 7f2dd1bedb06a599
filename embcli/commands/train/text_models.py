"""Two ways to learn a table from text that has no labels, and the loop that trains either.

word2vec     Tell the words around a word from words drawn at random.
next-word    Read a sentence with an LSTM, and after each word guess the next.

Words that keep the same company must give the same answers, so both tasks push their rows together.
As for the tagger, the layer holds only the rows that the text uses.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus
from torch.nn.utils.rnn import pad_sequence

from embcli.analysis.rows_in_use import RowsInUse, rows_in_use
from embcli.commands.train.tagging import NO_TAG, Schedule, Split
from embcli.commands.train.training import (
    TrainedMatrix,
    TrainingOutcome,
    require_finite,
    require_finite_loss,
    threads_for,
)
from embcli.core.batch import Batch
from embcli.core.dtypes import Ids
from embcli.core.notices import progress
from embcli.core.table import NO_PADDING, Table
from embcli.nn.devices import to_numpy
from embcli.nn.tagger import Tagger, embedding_of
from embcli.nn.tagger_shape import TaggerShape

# nn.Embedding's rows start so long that a short training leaves them mostly random.
_STARTING_DEVIATION = 0.1
# These two are word2vec's: a word above this share of the text is often skipped, and a random word
# is drawn by its count to this power.
_FREQUENT_SHARE, _NOISE_POWER = 1e-3, 0.75
_SHARED_NEGATIVES = 64
_FORGET_GATE_BIAS = 2.0


class Word2vec(nn.Module):
    """Skip-gram with negative sampling. Each word has a second, context row, which is not kept.

    The pairs of a step share their random words. That has the same expected loss as drawing some
    for each pair, and takes one matrix product.
    """

    def __init__(self, rows: RowsInUse, batch: Batch, window: int, negatives: int) -> None:
        super().__init__()
        self.embedding = embedding_of(rows, freeze=False)
        self.context = nn.Parameter(torch.zeros(rows.weight.shape))
        self._window, self._negatives = min(window, int(batch.lengths.max())), negatives
        self._words = torch.from_numpy(rows.places)
        self._sentences = torch.from_numpy(batch.sequence_numbers)
        counts = torch.bincount(self._words).double()
        self._noise = (counts**_NOISE_POWER).cumsum(0)
        # In a small vocabulary every word would be frequent.
        rarity = max(_FREQUENT_SHARE, 1 / len(counts)) / (counts / counts.sum())
        self._chance_kept = (rarity.sqrt() + rarity).float()[self._words]

    def steps(self, size: int) -> Sequence[Tensor]:
        """One epoch's pairs of a word and a word near it, shuffled and in batches."""
        pairs = self._pairs(torch.rand(len(self._words)) < self._chance_kept)
        if not len(pairs):
            pairs = self._pairs(torch.ones(len(self._words), dtype=torch.bool))
        return torch.split(pairs[torch.randperm(len(pairs))], size)

    def _pairs(self, kept: Tensor) -> Tensor:
        words, sentences = self._words[kept].int(), self._sentences[kept]
        # Each word sees a random part of the window, so that nearer words count for more.
        reach, found = torch.randint(1, self._window + 1, words.shape), []
        for gap in range(1, self._window + 1):
            together = sentences[gap:] == sentences[:-gap]
            pairs = torch.stack([words[:-gap], words[gap:]], dim=1)
            found.append(pairs[together & (reach[:-gap] >= gap)])
            found.append(pairs[together & (reach[gap:] >= gap)].flip(1))
        return torch.cat(found)

    def loss(self, pairs: Tensor) -> tuple[Tensor, int]:
        """The mean loss, and how many guesses it is the mean of."""
        drawn = torch.searchsorted(self._noise, torch.rand(_SHARED_NEGATIVES) * self._noise[-1])
        others = torch.cat([pairs[:, 1], drawn]).to(self.context.device)
        near, random = self.context.index_select(0, others).split([len(pairs), len(drawn)])
        words = self.embedding(pairs[:, 0].to(self.context.device))
        missed = softplus(-(words * near).sum(dim=1)).mean()
        return missed + self._negatives * softplus(words @ random.T).mean(), len(pairs)


class NextWord(Tagger):
    """The tagger, where each word's tag is the word after it.

    Its last layer is tied: the table scores the guesses too. So a row learns from what comes before
    its word, as well as from what follows. One more row stands for the end of a sentence.
    """

    def __init__(
        self, rows: RowsInUse, batch: Batch, shape: TaggerShape, sides: Split, freeze: bool
    ) -> None:
        end = np.zeros_like(rows.weight[:1])
        with_end = rows._replace(weight=np.concatenate([rows.weight, end]))
        super().__init__(embedding_of(with_end, freeze), shape)
        self.linear.weight = self.embedding.weight
        self._sides, self._end = sides, len(rows.ids)
        sentences = torch.from_numpy(rows.places).split(batch.lengths.tolist())
        self._sentences = [nn.functional.pad(ids, (0, 1), value=self._end) for ids in sentences]
        # Two usual starts, without which a narrow model can stall: the LSTM remembers by default,
        # and the first guesses follow the words' frequencies.
        for name, bias in self.lstm.named_parameters():
            if name.startswith("bias_ih"):
                bias.detach()[shape.dim : 2 * shape.dim] += _FORGET_GATE_BIAS
        counts = np.append(np.bincount(rows.places), len(sentences))
        self.linear.bias.detach().copy_(torch.from_numpy(np.log(counts / counts.sum())))

    def steps(self, size: int) -> Sequence[Tensor]:
        training = torch.from_numpy(self._sides.training)
        return torch.split(training[torch.randperm(len(training))], size)

    def loss(self, sentences: Tensor) -> tuple[Tensor, int]:
        scores, answers = self._guess(sentences)
        return cross_entropy(scores, answers), len(answers)

    @torch.no_grad()
    def accuracy(self, size: int) -> float | None:
        if not len(self._sides.held_out):
            return None
        guesses = map(self._guess, torch.from_numpy(self._sides.held_out).split(size))
        right = torch.cat([scores.argmax(dim=1) == answers for scores, answers in guesses])
        return int(right.sum()) / len(right)

    def _guess(self, sentences: Tensor) -> tuple[Tensor, Tensor]:
        """The scores after each word, and the word that really follows."""
        chosen = [self._sentences[number] for number in sentences.tolist()]
        ids = pad_sequence(chosen, batch_first=True, padding_value=NO_TAG)
        ids = ids.to(self.linear.weight.device)
        # The LSTM reads from the left, so the padding after a sentence changes nothing in it.
        states, _ = self.lstm(self.embedding(ids[:, :-1].clamp(min=0)))
        is_real = ids[:, 1:] != NO_TAG
        return self.linear(states[is_real]), ids[:, 1:][is_real]


def starting_rows(table: Table, batch: Batch, freeze: bool) -> RowsInUse:
    """The rows that the text uses. Random ones are scaled down, which changes no cosine."""
    rows = rows_in_use(replace(table, padding=NO_PADDING), batch)
    require_finite(table, rows)
    deviation, error = float(rows.weight.std()), min(5 / sqrt(rows.weight.size), 0.25)
    # A table from `build`, or an untrained layer, is stored but still standard normal.
    is_random = table.is_fresh or max(abs(deviation - 1), abs(rows.weight.mean())) < error
    if freeze or not is_random or deviation <= _STARTING_DEVIATION:
        return rows
    return rows._replace(weight=rows.weight * (_STARTING_DEVIATION / deviation))


def fit(
    model: Word2vec | NextWord,
    table: Table,
    ids: Ids,
    schedule: Schedule,
    device: torch.device,
) -> TrainingOutcome:
    """Train with AdamW, at a rate that falls to zero. `ids` are the table's rows in the model."""
    model.to(device, model.embedding.weight.dtype)
    optimizer = torch.optim.AdamW(
        model.parameters(), weight_decay=schedule.weight_decay, fused=True
    )
    losses, accuracies, decay, size = [], [], 1.0, schedule.batch_size
    with threads_for(table.dim), progress("training", schedule.epochs, "epochs") as advance:
        for epoch in range(schedule.epochs):
            steps, total, guesses = model.steps(size), 0.0, 0
            for number, step in enumerate(steps):
                done = (epoch + number / len(steps)) / schedule.epochs
                optimizer.param_groups[0]["lr"] = rate = schedule.learning_rate * (1 - done)
                loss, count = model.loss(step)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                decay *= 1 - rate * schedule.weight_decay
                total, guesses = total + loss.item() * count, guesses + count
                require_finite_loss(total)
            advance(1)
            losses.append(total / guesses)
            accuracies.append(model.accuracy(size) if isinstance(model, NextWord) else None)
    trained = ids[:0] if schedule.freeze else ids
    values = to_numpy(model.embedding.weight)[: len(trained)]
    matrix = TrainedMatrix(table.stored, trained, values, 1.0 if schedule.freeze else decay)
    return TrainingOutcome(matrix, None, losses, accuracies, ids)
