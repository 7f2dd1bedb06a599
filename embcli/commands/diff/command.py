"""What differs between two tables."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from embcli.analysis.diff import DiffSettings, compare
from embcli.analysis.diff.matching import Matching, match_rows
from embcli.analysis.selection import RangesLike, chosen_indexes, matching
from embcli.commands.diff.result import DiffResult, result_of, with_tokens
from embcli.commands.shared.calls import command
from embcli.commands.shared.opening import SourceLike
from embcli.commands.shared.options import Match, RowRanges
from embcli.commands.shared.two_sources import (
    MatchBy,
    OnlyAdded,
    RemoveDrift,
    SideOptions,
    Tolerance,
    Top,
    open_both,
)
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import Argument, OpenOptions, seed_or_default
from embcli.core.table import Table
from embcli.core.wording import listed


@command(
    OpenOptions,
    SideOptions,
    examples=[
        "embcli diff sample:vectors sample:vectors --dtype-b bfloat16 --atol 0.05",
        "embcli diff hf:openai-community/gpt2 hf:distilbert/distilgpt2 --remove-drift",
    ],
)
def diff(
    a: Annotated[SourceLike, Argument("The table before. Any SOURCE.", "A")],
    b: Annotated[SourceLike, Argument("The table after.", "B")],
    *,
    by: MatchBy = None,
    atol: Tolerance = 0.0,
    top: Top = 10,
    remove_drift: RemoveDrift = False,
    rows: RowRanges = None,
    match: Match = None,
    added: OnlyAdded = False,
    **options: Any,
) -> DiffResult:
    """Show what training, resizing or quantising changed.

    Counts the rows that are identical, only scaled, changed, added or removed, and lists those that
    went furthest. Tables that do not share coordinates are compared by their neighbours, and after
    a rotation. Exits with 1 if the tables differ.

    A source option applies to each side that can take it. With the suffix a or b, as in `tensor_a`
    or `seed_b`, it applies to that side alone.
    """
    before, after = open_both(a, b, options)
    settings = DiffSettings(atol, remove_drift, seed_or_default(options.get("seed")))
    whole, choice = match_rows(before, after, by), RowChoice(rows, match, added)
    chosen = choice.of(before, after, whole) if choice.is_given else whole
    found = compare(before, after, whole, chosen, settings)
    if not found.differs and not any(options.get(f"tensor{side}") for side in ("", "_a", "_b")):
        _note_stored_head(before, after)
    return result_of(before, after, found, settings, top, choice.is_given)


def _note_stored_head(*tables: Table) -> None:
    """An adapter may change the head alone, and "the same" must not pass for the whole model."""
    for table in tables:
        if table.source and table.origin.role != "head" and "head" in table.source.tables.values():
            note(f"the output head was not compared; {option('tensor', 'head')} compares it")
            return


class RowChoice(NamedTuple):
    """The options that narrow a comparison. A row must pass all that are given."""

    rows: "RangesLike | None"
    match: str | None
    added: bool

    @property
    def is_given(self) -> bool:
        return self.rows is not None or self.match is not None or self.added

    def of(self, a: Table, b: Table, whole: Matching) -> Matching:
        ids, removed = np.arange(b.rows), whole.removed
        if self.rows is not None:
            wanted = np.unique(chosen_indexes(self.rows, max(a.rows, b.rows), "rows"))
            ids, removed = wanted[wanted < b.rows], np.intersect1d(removed, wanted)
        if self.added:
            ids, removed = np.intersect1d(ids, _added_tokens(a, b, whole)), removed[:0]
        if self.match is not None:
            ids = matching(with_tokens(a, b), ids, self.match)
            removed = matching(a, removed, self.match) if len(a.vocab) else removed[:0]
        if not len(ids) + len(removed):
            # With no rows to compare, the tables would be reported as the same.
            given = [option(name) for name in ("rows", "match") if getattr(self, name) is not None]
            given += [option("added", True)] if self.added else []
            raise EmbcliError(f"no row is chosen by {listed(given)}", "Choose more widely.")
        return whole.only(ids, removed)


def _added_tokens(a: Table, b: Table, whole: Matching) -> Ids:
    """The tokens that B's tokenizer lists as added, and the rows that only B has."""
    listed_ids = np.array(sorted(with_tokens(a, b).vocab.literal_ids), np.int64)
    ids = np.union1d(listed_ids, whole.added)
    if not len(ids):
        raise EmbcliError(
            f"{b.origin.source} has no new rows, and no tokenizer that lists added tokens",
            f"Name its tokenizer with {option('vocab', 'FILE')}, or choose rows with "
            f"{option('rows')}.",
        )
    return ids
