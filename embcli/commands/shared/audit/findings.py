"""What a check is, and what it reports. Scripts depend on the codes, so they never change."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
# What a check is run on. "tables" leaves out those that are only searched for NaN and infinity.
# A check of the "model" is given an `AuditedModel`, one of the "baseline" a `Comparison`, and the
# others a `Subject`.
Scope = Literal["model", "baseline", "main table", "tables", "all tensors"]
NO_IDS: Ids = np.empty(0, np.int64)  # for a finding that is not about rows


class Groups(NamedTuple):
    """Sets of IDs in two flat arrays, since there may be millions."""

    members: Ids  # group after group, each ascending, in the order of their first IDs
    sizes: Ids

    @classmethod
    def by_key(cls, ids: Ids, keys: NDArray[Any]) -> "Groups":
        """Those of the ascending `ids` that share a key with another."""
        _, firsts, labels, sizes = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        shared = sizes[labels] > 1
        leaders = firsts[labels[shared]]
        members = ids[shared][np.argsort(leaders, kind="stable")]
        return cls(members, np.unique(leaders, return_counts=True)[1])

    def where(self, kept: NDArray[np.bool_]) -> "Groups":
        return Groups(self.members[np.repeat(kept, self.sizes)], self.sizes[kept])

    def holding(self, ids: Ids) -> "Groups":
        """The groups with a member among `ids`, which are all members."""
        if len(ids) == len(self.members):
            return self
        starts = np.cumsum(self.sizes) - self.sizes
        return self.where(np.logical_or.reduceat(np.isin(self.members, ids), starts))

    def all_but_first(self) -> Ids:
        """The members that repeat the first of their group, ascending."""
        return np.sort(np.delete(self.members, np.cumsum(self.sizes) - self.sizes))

    def each(self) -> Iterator[Ids]:
        edges = np.append(0, np.cumsum(self.sizes))
        return (self.members[start:stop] for start, stop in pairwise(edges))


class Scored(NamedTuple):
    """Rows with a number each, the most extreme first."""

    ids: Ids
    values: NDArray[Any]
    name: str = "score"  # of the number
    probabilities: NDArray[np.float64] | None = None  # that the model repeats each token

    def without(self, ids: Ids) -> "Scored":
        kept = ~np.isin(self.ids, ids)
        return self._replace(ids=self.ids[kept], values=self.values[kept])


class Disagreement(NamedTuple):
    """One setting that is at odds with the weights or with another file."""

    message: str
    file: str
    key: str
    value: Any
    expected: Any  # the value that would agree, or None if that is not known
    ids: tuple[int, ...] = ()  # the token IDs in dispute


@dataclass(frozen=True)
class Finding:
    """A check gives the IDs, the wording and any details. `Check.run` fills in the rest."""

    ids: Ids  # ascending
    # The message, or a function that makes it from the IDs, so that it stays true if some are
    # ignored.
    wording: str | Callable[[Ids], str]
    # The details that only this code has, by JSON key: Groups, Scored, arrays and plain values.
    details: Mapping[str, Any] = field(default_factory=dict)
    stated_count: int | None = None  # where the IDs are not what is counted
    is_only_a_note: bool = False
    tensor: str | None = None  # by default, that of the audited table
    advice: str = ""  # by default, that of the check
    disagreements: Sequence[Disagreement] = ()  # where these are what is counted
    # Rows just outside the threshold. In a baseline they count as found, because training changes
    # every score a little.
    borderline_ids: Ids = field(default_factory=lambda: np.empty(0, np.int64))
    code: str = ""
    severity: Severity = "note"
    inherited_ids: Ids | None = None  # None where there is no baseline
    is_inherited: bool = False
    # Some sound models have it, so it is only a note unless a baseline shows that it is new.
    counts_only_if_new: bool = False

    @classmethod
    def of_disagreements(cls, found: Sequence[Disagreement], **others: Any) -> "Finding":
        ids = np.array(sorted({row for each in found for row in each.ids}), np.int64)
        messages = [each.message for each in found]
        details = {"mismatches": messages, "disagreements": list(found)}
        return cls(ids, "; ".join(messages), details, len(found), disagreements=found, **others)

    @property
    def message(self) -> str:
        return self.wording if isinstance(self.wording, str) else self.wording(self.ids)

    @property
    def count(self) -> int:
        return len(self.ids) if self.stated_count is None else self.stated_count

    def without(self, ignored: Ids) -> "Finding | None":
        """The finding with those rows left out, or None if nothing is left of it."""
        ids = self.ids[~np.isin(self.ids, ignored)]
        if len(ids) == len(self.ids):
            return self
        if self.disagreements:
            kept = [
                each
                for each in self.disagreements
                if not (each.ids and np.isin(each.ids, ignored).all())
            ]
            names = ("tensor", "advice", "code", "severity")
            others = {name: getattr(self, name) for name in names}
            return self.of_disagreements(kept, **others) if kept else None
        details = dict(self.details)
        for key, detail in details.items():
            if isinstance(detail, Groups):
                details[key] = detail.holding(ids)
            elif isinstance(detail, Scored) and key != "reference":
                details[key] = detail.without(ignored)
            elif detail is self.ids:
                details[key] = ids
        return replace(self, ids=ids, details=details) if len(ids) else None


Finder = Callable[[Any], Iterable[Finding]]


class Check(NamedTuple):
    code: str
    severity: Severity
    advice: str
    find: Finder
    scope: Scope
    ids_are_rows: bool
    item_advice: str | None  # for a table of documents or items, where `advice` is about tokens

    def run(self, subject: object, tensor: str | None, of_items: bool) -> Iterator[Finding]:
        for finding in self.find(subject):
            is_note = finding.is_only_a_note or finding.counts_only_if_new
            yield replace(
                finding,
                code=self.code,
                severity="note" if is_note else self.severity,
                advice=finding.advice or (of_items and self.item_advice) or self.advice,
                tensor=finding.tensor or tensor,
            )


def check(
    code: str,
    severity: Severity,
    advice: str,
    scope: Scope = "tables",
    ids_are_rows: bool = True,
    item_advice: str | None = None,
) -> Callable[[Finder], Check]:
    """Make a check of a function that yields findings. List the check in `run.py` too."""
    return lambda find: Check(code, severity, advice, find, scope, ids_are_rows, item_advice)
