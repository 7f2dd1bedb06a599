"""Count how often a data set uses each row of a table, and note where it would break the model."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from embcli.commands.shared.audit.findings import Scored
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.sources.models import layouts, model_config
from embcli.sources.models.model_facts import AuditedModel

NO_LOSS = -100  # the label that torch's losses skip
_MOST_PLACES, _MOST_WORDS = 1000, 50_000


class Sequences(NamedTuple):
    ids: Ids  # end to end
    lengths: Ids
    lines: Ids  # of each sequence

    @property
    def starts(self) -> Ids:
        return np.cumsum(self.lengths) - self.lengths


class Places:
    """The lines that have one kind of fault, with what is known of the first on each."""

    def __init__(self) -> None:
        self.first: dict[int, dict[str, Any]] = {}  # by line, for the first lines
        self._lines: list[Ids] = []

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, lines: Ids, **facts: Any) -> None:
        """Each of `facts` has a value for each of `lines`."""
        if len(lines):
            distinct, firsts = np.unique(lines, return_index=True)
            self._lines.append(distinct)
            for at in firsts[: max(0, _MOST_PLACES - len(self.first))].tolist():
                known = {name: np.asarray(each[at], object).item() for name, each in facts.items()}
                self.first.setdefault(int(lines[at]), {"line": int(lines[at]), **known})

    def details(self, **others: Any) -> dict[str, Any]:
        places = [self.first[line] for line in sorted(self.first)]
        return {"lines": np.unique(np.concatenate(self._lines)), "places": places, **others}


class InputCounts:
    """Takes a data set a batch at a time, and keeps none of it.

    `ignored` are IDs with no row that are not to be reported.
    """

    def __init__(
        self, model: AuditedModel, baseline: AuditedModel | None, ignored: Ids | None
    ) -> None:
        table = model.tables[0].table
        self.name, self.unit = "the input", "line"
        self.rows, self.total = table.rows, 0
        self.counts = np.zeros(table.rows, np.int64)
        self.old_tokens = (
            baseline.tables[0].table.vocab.tokens if baseline and baseline.tables else None
        )
        self.bad, self.bad_occurrences = Places(), 0
        self.bad_ids: Ids = np.empty(0, np.int64)
        self.bad_labels: Ids = np.empty(0, np.int64)
        self.bad_words: Counter[str] = Counter()
        self.classes = max((head.rows for head in model.with_role("head")), default=table.rows)
        self.positions = _learned_positions(model)
        self.too_long, self.longest = Places(), 0
        self.start_ids = _start_ids(model)
        self.repeated_start, self.not_rendered = Places(), Places()
        self.repeated_start_ids: Ids = np.empty(0, np.int64)
        self._padding_ids = {table.padding_idx, table.vocab.end_id} - {None}
        self._ignored = [] if ignored is None else ignored.tolist()

    def on(self, lines: Ids) -> str:
        return f"{counted(len(lines), self.unit)} of {self.name}"

    def add(self, batch: Sequences, words: Sequence[str] = ()) -> None:
        """The ID `~n` stands for the nth of `words`, which have no row."""
        ids = batch.ids
        self.total += len(ids)
        if len(ids) and (ids.min() < 0 or ids.max() >= self.rows):
            self.bad_ids = np.union1d(self.bad_ids, self._note_bad(batch, self.rows, "id", words))
            ids = ids[(ids >= 0) & (ids < self.rows)]
        if 16 * len(ids) < self.rows:
            np.add.at(self.counts, ids, 1)
        else:
            self.counts += np.bincount(ids, minlength=self.rows)

    def add_labels(self, batch: Sequences) -> None:
        labels = batch._replace(ids=np.where(batch.ids == NO_LOSS, 0, batch.ids))
        self.bad_labels = np.union1d(self.bad_labels, self._note_bad(labels, self.classes, "label"))

    def add_lengths(self, lengths: Ids, lines: Ids) -> None:
        if self.positions is not None and (over := lengths > self.positions).any():
            self.too_long.add(lines[over], tokens=lengths[over])
            self.longest = max(self.longest, int(lengths.max()))

    def add_starts(self, batch: Sequences, may_be_padded: bool) -> None:
        """Many models pad with their end token, and some start with it too."""
        start_ids = self.start_ids - self._padding_ids if may_be_padded else self.start_ids
        starts, lines = (each[batch.lengths > 1] for each in (batch.starts, batch.lines))
        first = batch.ids[starts]
        is_repeated = (first == batch.ids[starts + 1]) & np.isin(first, list(start_ids))
        self.repeated_start.add(lines[is_repeated], id=first[is_repeated])
        self.repeated_start_ids = np.union1d(self.repeated_start_ids, first[is_repeated])

    def usage(self, ids: Ids) -> Scored:
        """Those of the rows that the data uses, the most used first."""
        ids = ids[(ids >= 0) & (ids < self.rows)]
        ids = ids[self.counts[ids] > 0]
        ids = ids[np.argsort(-self.counts[ids], kind="stable")]
        return Scored(ids, self.counts[ids], "occurrences")

    def _note_bad(self, batch: Sequences, rows: int, kind: str, words: Sequence[str] = ()) -> Ids:
        at = np.flatnonzero((batch.ids < 0) | (batch.ids >= rows))
        at = at[~np.isin(batch.ids[at], [] if words else self._ignored)]
        ids, sequences = batch.ids[at], np.searchsorted(np.cumsum(batch.lengths), at, "right")
        facts: dict[str, Any] = {"pos": at - batch.starts[sequences], kind: ids}
        if words:
            facts["word"] = [words[~each] if each < 0 else None for each in ids.tolist()]
            facts[kind] = [None if each < 0 else each for each in ids.tolist()]
            is_full = len(self.bad_words) >= _MOST_WORDS
            named = filter(self.bad_words.__contains__ if is_full else None, facts["word"])
            self.bad_words.update(named)
        self.bad.add(batch.lines[sequences], **facts)
        self.bad_occurrences += len(ids)
        return ids[ids >= 0] if words else ids


def _start_ids(model: AuditedModel) -> set[int]:
    vocab = model.tables[0].table.vocab
    stated = [each for each in model.token_settings if each.role == "bos"]
    # An encoder's configuration may keep a default ID, which is some word's.
    ids = {row for each in stated for row in each.ids if row in vocab.special_ids or not len(vocab)}
    return ids | {row for found in vocab.tokens.find(["<s>", "<bos>", "[CLS]"]) for row in found}


def _learned_positions(model: AuditedModel) -> int | None:
    """The most tokens that the model has rows of positions for. None if it needs no such rows."""
    main = model.tables[0].table
    config = main.contents.config
    if model_config.setting(config, "position_embedding_type", str) not in (None, "absolute"):
        return None
    if re.fullmatch(layouts.ANY_LENGTH, model_config.setting(config, "model_type", str) or ""):
        return None
    offset = model_config.position_offset(config) or 0
    stated = {model_config.setting(config, key, int) for key in layouts.POSITION_KEYS} - {None}

    def is_for_text(table: Table) -> bool:
        if re.search(layouts.OTHER_MODALITIES, str(table.origin.tensor).lower()):
            return False
        return bool({table.rows, table.rows - offset} & stated) if stated else table.dim == main.dim

    tables = filter(is_for_text, model.with_role("position"))
    return max((table.rows - offset for table in tables), default=None)
