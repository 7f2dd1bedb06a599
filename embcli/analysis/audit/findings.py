"""What a check is, and what it reports. Scripts depend on the codes, so they never change."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids

if TYPE_CHECKING:
    from embcli.analysis.audit.subject import Subject

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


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

    def each(self) -> Iterator[Ids]:
        edges = np.append(0, np.cumsum(self.sizes))
        return (self.members[start:stop] for start, stop in pairwise(edges))


class Scored(NamedTuple):
    """Rows with a number each, the most extreme first."""

    ids: Ids
    values: NDArray[np.float64]
    name: str = "score"  # of the number


@dataclass(frozen=True)
class Finding:
    """A check gives the IDs, the wording and any details. `Check.run` fills in the rest."""

    ids: Ids  # ascending
    # The message, or a function that makes it from the IDs, so that it stays true if some go.
    wording: str | Callable[[Ids], str]
    # What only this code has, by JSON key: Groups, Scored, arrays and plain values.
    details: Mapping[str, Any] = field(default_factory=dict)
    stated_count: int | None = None  # where the IDs are not what is counted
    is_only_a_note: bool = False
    tensor: str | None = None  # by default, that of the audited table
    advice: str = ""  # by default, that of the check
    code: str = ""
    severity: Severity = "note"

    @property
    def message(self) -> str:
        return self.wording if isinstance(self.wording, str) else self.wording(self.ids)

    @property
    def count(self) -> int:
        return len(self.ids) if self.stated_count is None else self.stated_count


Finder = Callable[["Subject"], Iterable[Finding]]


class Check(NamedTuple):
    code: str
    severity: Severity
    advice: str
    find: Finder
    ids_are_rows: bool

    def run(self, subject: "Subject") -> Iterator[Finding]:
        for finding in self.find(subject):
            yield replace(
                finding,
                code=self.code,
                severity="note" if finding.is_only_a_note else self.severity,
                advice=finding.advice or self.advice,
                tensor=finding.tensor or subject.table.origin.tensor,
            )


def check(
    code: str, severity: Severity, advice: str, ids_are_rows: bool = True
) -> Callable[[Finder], Check]:
    """Make a check of a function that yields findings. List the check in `registry.py` too."""
    return lambda find: Check(code, severity, advice, find, ids_are_rows)
