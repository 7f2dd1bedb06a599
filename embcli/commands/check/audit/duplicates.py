"""Rows with equal values."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.check.audit.findings import Finding, Groups, check
from embcli.commands.check.audit.subject import Subject
from embcli.core.dtypes import Ids
from embcli.core.wording import counted


@check(
    "duplicate-rows",
    "warning",
    "A model cannot tell them apart. Train them, or start each from its own values.",
)
def duplicate_rows(subject: Subject) -> Iterator[Finding]:
    groups = subject.equal_rows
    if subject.table.origin.role == "head" and len(groups.sizes):
        # A copy of its first piece is a sound start for a new token. It is reported as untrained.
        groups = _without(groups, subject.added_copies)
    if len(groups.sizes):

        def wording(ids: Ids) -> str:
            rows = counted(len(ids), "row has", "rows have")
            sets = counted(len(groups.holding(ids).sizes), "group")
            return f"{rows} the same values as another, in {sets}"

        yield Finding(np.sort(groups.members), wording, {"groups": groups})


def _without(groups: Groups, ids: Ids) -> Groups:
    stays = ~np.isin(groups.members, ids)
    sizes = np.add.reduceat(stays, np.cumsum(groups.sizes) - groups.sizes, dtype=np.int64)
    return Groups(groups.members[stays], sizes).where(sizes > 1)
