"""What `diff` and `history` share: opening each side with the options that fit it, and rows."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields, make_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

from embcli.analysis.diff.matching import By, Matching
from embcli.analysis.selection import RangesLike, chosen_indexes, matching
from embcli.commands.shared.calls import Keyword
from embcli.commands.shared.opening import SourceLike, is_stdin, open_options, source_of, table_of
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError, UnusedOptionError
from embcli.core.messages import option
from embcli.core.notices import Silence, listening
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.core.wording import listed
from embcli.formats.registry import UNTYPED
from embcli.sources.source import Source
from embcli.sources.tables import require_any_tokens_found

Answer = TypeVar("Answer")

MatchBy = Annotated[
    By | None, Option("How to match rows. Default: token, or id without tokens.", "token|id")
]
Tolerance = Annotated[float, Option("Values at most this far apart count as equal.", least=0)]
Top = Annotated[int, Option("How many rows to list.", least=0)]
RemoveDrift = Annotated[bool, Option("Leave out the change that all rows share.")]
OnlyAdded = Annotated[bool, Option("Only the added tokens.")]

# Every source option again with each suffix: `tensor_a`, `tensor_b` and so on.
SideOptions = make_dataclass(
    "SideOptions",
    [
        (
            f"{each.name}_{letter}",
            Annotated[each.type, each.option.hidden_copy()],
            field(default=each.default),
        )
        for letter in "ab"
        for each in Keyword.all_of(OpenOptions)
        if each.option
    ],
    namespace={"SECTION": OpenOptions.SECTION},
)


def open_both(a: SourceLike, b: SourceLike, options: Mapping[str, Any]) -> tuple[Table, Table]:
    if is_stdin(a) and is_stdin(b):
        raise EmbcliError("A and B cannot both be standard input", "Name a file for one of them.")
    first, second = Side(a, options, "_a"), Side(b, options, "_b")
    tables = first.open(), second.open()
    if all(table.contents.format in UNTYPED for table in tables):
        tables = first.as_precise_as(*tables), second.as_precise_as(*tables[::-1])
    reject_unused_options([first, second], options)
    for table in tables:
        require_any_tokens_found(table)
    return tables


class Side:
    """One source of a comparison.

    Which options a source takes is known only when it is opened. So each shared option is tried,
    and dropped if the source refuses it. An option with this side's suffix is never dropped.
    """

    def __init__(self, source: SourceLike, options: Mapping[str, Any], suffix: str = "") -> None:
        self._source, self._suffix = source, suffix
        self._own = _given(options, suffix) if suffix else {}
        self.shared = {
            name: value for name, value in _given(options).items() if name not in self._own
        }
        self.refusals: dict[str, EmbcliError] = {}

    def open(self) -> Table:
        source, seed_is_used = self._source, "seed" not in self._own
        opened: Source | None = None
        if isinstance(source, str | os.PathLike):
            # The file is read once, however many options its table then refuses.
            is_stream = is_stdin(source) or Path(source).is_fifo()
            opened = self._offering(lambda options: source_of(source, options), not is_stream)

        def table_with(options: dict[str, Any]) -> Table:
            if opened is None:
                return table_of(source, options, seed_is_used)
            return replace(opened, options=open_options(options)).table(seed_is_used=seed_is_used)

        def choose(options: dict[str, Any]) -> Table:
            try:
                return table_with(options)
            except EmbcliError as error:
                # If this source has only one tensor, the shared `tensor` is meant for another
                # source.
                if (
                    "tensor" not in self.shared
                    or len((opened or source_of(source, {})).tensors) != 1
                ):
                    raise
                table = table_with(options | {"tensor": None})
                self._withdraw("tensor", error)
                return table

        return self._offering(choose, True)

    def as_precise_as(self, table: Table, other: Table) -> Table:
        """Read text again as float64 if the other side needs that, so that 0.1 equals 0.1."""
        source = self._source
        is_stream = (
            not isinstance(source, str | os.PathLike) or is_stdin(source) or Path(source).is_fifo()
        )
        is_chosen = "dtype" in self.shared | self._own
        if is_stream or is_chosen or (table.dtype, other.dtype) != ("float32", "float64"):
            return table
        with listening(Silence()):
            return table_of(source, self.shared | self._own | {"dtype": "float64"}, True)

    def _offering(self, attempt: Callable[[dict[str, Any]], Answer], may_repeat: bool) -> Answer:
        while True:
            try:
                return attempt(self.shared | self._own)
            except UnusedOptionError as error:
                name = error.name
                if name in self._own:
                    raise UnusedOptionError(name + self._suffix, error.why) from None
                if name not in self.shared or not (may_repeat or self._suffix):
                    raise
                if not may_repeat:
                    other = option(name + ("_b" if self._suffix == "_a" else "_a"))
                    raise EmbcliError(
                        error.cause, f"Give it to the other side alone, as {other}."
                    ) from None
                self._withdraw(name, error)

    def _withdraw(self, name: str, error: EmbcliError) -> None:
        del self.shared[name]
        self.refusals[name] = error


def reject_unused_options(sides: Iterable[Side], options: Mapping[str, Any]) -> None:
    """Refuse a shared option that no source took. The seed always has a use: it picks samples."""
    unused, refusals = _given(options).keys() - {"seed"}, dict[str, EmbcliError]()
    for side in sides:
        unused, refusals = unused - side.shared.keys(), side.refusals | refusals
    if unused:
        name = min(unused)
        raise refusals.get(name) or UnusedOptionError(
            name, f"{option(name + '_a')} and {option(name + '_b')} override it"
        )


def _given(options: Mapping[str, Any], suffix: str = "") -> dict[str, Any]:
    values = {each.name: options.get(each.name + suffix) for each in fields(OpenOptions)}
    return {
        name: value for name, value in values.items() if value is not None and value is not False
    }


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


def with_tokens(a: Table, b: Table) -> Table:
    """The table whose tokens name B's rows. If only A has tokens, rows are matched by ID."""
    return b if len(b.vocab) or not len(a.vocab) else a


def hold_items(a: Table, b: Table) -> bool:
    """Whether rows are documents or products, which advice about training does not fit."""
    return (a.holds_items or b.holds_items) and not (a.vocab.tokenizer or b.vocab.tokenizer)


def drift_remark(share: float) -> str:
    return (
        f"Shared drift dominates: it is {share:.0%} of a typical row's change. A head, or a table "
        f"tied to one, also moves tokens that the data never held. {option('remove_drift', True)} "
        "ranks rows by the rest of their change, but no distance proves that a token trained: "
        f"`embcli check` with {option('input')} counts its uses."
    )
