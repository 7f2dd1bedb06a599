"""A model against its baseline: which findings it inherited, and whether its rows are still there.

Rows are matched by token, so a model that was trimmed or extended compares as it should.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np

from embcli.analysis.diff.matching import MatchedRows, match_rows
from embcli.analysis.robust import lower_median, mean_without_outliers
from embcli.analysis.scan import scan
from embcli.analysis.shift import origins, usual_offset
from embcli.commands.shared.audit.findings import Disagreement, Finding, check
from embcli.commands.shared.audit.subject import Subject
from embcli.commands.shared.audit.value_stats import Floats, evenly_sampled
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids, Values
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.sources.models.model_facts import AuditedModel

# These judge a row by the others, so a trim or a cast can bring them on with no change to the row.
_RELATIVE_CODES = ("undertrained", "norm-outliers", "duplicate-rows")
_ROUNDING = 2.0**-8  # of bfloat16, relative to a row's norm
_MOVED = 0.3  # of a typical row's distance from the mean
_MOST_TRACED, _FEWEST_TO_CENTRE = 128, 16
# Cosines with the baseline's row. Training that leaves a model useful stays far above the first.
_UNRELATED, _KEPT = 0.1, 0.9
_LARGE_SHARE, _MOST_SCALED = 0.2, 3.0


class _RowChanges(NamedTuple):
    """For each pair of rows. Cosines and spreads are taken about each table's own mean."""

    distances: Floats
    cosines: Floats
    old_norms: Floats
    old_spreads: Floats
    new_spreads: Floats


@dataclass(frozen=True, eq=False)
class TablePair:
    old: Table
    new: Table

    @cached_property
    def partners(self) -> Ids:
        """For each row of the baseline's table, the new table's row or NO_ROW."""
        matching = match_rows(self.old, self.new, None)
        partners = np.full(self.old.rows, NO_ROW, np.int64)
        partners[matching.ids_a] = matching.ids_b
        if not len(matching.moved):  # A token was renamed, or a spare row was given one.
            renamed = np.intersect1d(matching.removed, matching.added)
            partners[renamed] = renamed
        return partners

    @cached_property
    def ids(self) -> tuple[Ids, Ids]:
        """The old and the new ID of each pair."""
        old = np.flatnonzero(self.partners != NO_ROW)
        return old, self.partners[old]

    def new_ids(self, old_ids: Ids) -> Ids:
        """An ID that has no row stays as it is."""
        has_row = (old_ids >= 0) & (old_ids < self.old.rows)
        return np.where(has_row, self.partners[np.where(has_row, old_ids, 0)], old_ids)

    @property
    def is_matched(self) -> bool:
        """Without tokens, nothing says which rows a shorter table kept."""
        has_tokens = len(self.old.vocab) and len(self.new.vocab)
        by_place = self.new.origin.role not in ("token", "head", "other")
        fits = self.new.rows == self.old.rows if by_place else self.new.rows >= self.old.rows
        return bool((has_tokens or fits) and len(self.ids[0]))

    @cached_property
    def changes(self) -> _RowChanges | None:
        if self.old.dim != self.new.dim or not self.is_matched:
            return None
        old = MatchedRows(self.old.matrix.for_scanning(), self.ids[0])
        new = MatchedRows(self.new.matrix, self.ids[1])
        places = evenly_sampled(np.arange(old.shape[0]), 8 * self.new.dim)
        centres = [
            mean_without_outliers(rows[np.isfinite(rows).all(axis=1)])
            * (old.shape[0] >= _FEWEST_TO_CENTRE)
            for rows in (old.rows(places), new.rows(places))
        ]

        def measure(start: int, b: Values) -> Floats:
            a = old.read(start, start + len(b))
            with np.errstate(all="ignore"):
                own_a, own_b = a - centres[0].astype(a.dtype), b - centres[1].astype(b.dtype)
                moved, *sizes = (np.sqrt(np.vecdot(x, x)) for x in (b - a, a, own_a, own_b))
                cosines = np.vecdot(own_a, own_b) / (sizes[1] * sizes[2])
            return np.array([moved, np.where(sizes[2] == 0, 0, cosines), *sizes], np.float64)

        return _RowChanges(*np.hstack(list(scan(new, measure, "comparing"))))

    @property
    def unchanged(self) -> Ids:
        """The new table's rows that equal the baseline's, but for rounding."""
        if (changes := self.changes) is None:
            return self.ids[1][:0]
        return self.ids[1][changes.distances <= _ROUNDING * changes.old_norms]

    @cached_property
    def misaligned(self) -> tuple[Ids, int | None]:
        """The rows that now hold another row's old values, and the shift if most have the same."""
        (old_ids, new_ids), changes = self.ids, self.changes
        if changes is None or self.new.origin.role not in ("token", "head", "other"):
            return new_ids[:0], None
        typical = lower_median(changes.old_spreads[changes.old_spreads > 0])
        moved = traced = np.flatnonzero(changes.distances > _MOVED * typical)
        if len(moved) > _MOST_TRACED:
            furthest = moved[np.argsort(-changes.distances[moved])[: _MOST_TRACED // 4]]
            spaced = np.linspace(0, len(moved) - 1, _MOST_TRACED - len(furthest)).astype(np.int64)
            traced = np.union1d(furthest, moved[spaced])
        if not len(traced):
            return new_ids[:0], None
        sources = origins(self.old.matrix, self.new.matrix, old_ids[traced], new_ids[traced])
        _, labels, uses = np.unique(sources, return_inverse=True, return_counts=True)
        # A row that was copied, or set to one value with others, has not taken another's place.
        is_taken = (sources != NO_ROW) & (uses[labels] == 1)
        is_taken &= ~np.isin(sources, np.delete(old_ids, moved))
        rows, sources = new_ids[traced[is_taken]], sources[is_taken]
        if len(rows) < 2:  # A row that takes another's place leaves its own to a third.
            return rows[:0], None
        shift = usual_offset(rows - self.new_ids(sources), len(traced))
        is_widespread = len(traced) < len(moved) and 2 * len(rows) > len(traced)
        return np.sort(new_ids[moved] if is_widespread else rows), shift


class Comparison:
    """What a check of the scope "baseline" is given."""

    def __init__(self, new: AuditedModel, subjects: Sequence[Subject], old: AuditedModel) -> None:
        self.new, self.subjects, self.old = new, subjects, old
        self.has_compared_splits = False  # whether both tokenizers were run
        olds = {each.table.origin.tensor: each.table for each in old.tables}
        self.pairs = {
            table.origin.tensor: TablePair(olds[name], table)
            for table in (each.table for each in subjects)
            if (name := self._old_name(table.origin.tensor)) in olds
        }

    @property
    def stored_pairs(self) -> list[TablePair]:
        """Those that should be alike. Fresh values are random, and a bias has no direction."""
        return [
            pair
            for pair in self.pairs.values()
            if not (pair.new.is_fresh or pair.old.is_fresh or pair.new.origin.role == "bias")
            if pair.new.origin.role == pair.old.origin.role or self.old.has_tied_head
        ]

    def _old_name(self, tensor: str | None) -> str | None:
        """The baseline's name for a tensor. Saving a model may add a prefix, or untie its head."""
        names = {each.table.origin.tensor: each.table.origin.role for each in self.old.tables}
        if tensor in names:
            return tensor
        if tensor and tensor in self.old.copies:
            return self.old.copies[tensor].of
        for name in names:
            if f".{name}".endswith(f".{tensor}") or f".{tensor}".endswith(f".{name}"):
                return name
        roles = {each.table.origin.tensor: each.table.origin.role for each in self.new.tables}
        role = roles.get(tensor)
        if role == "head" and role not in names.values():
            role = "token"
        alike = [name for name in names if names[name] == role]
        is_only_one = len(alike) == 1 and list(roles.values()).count(roles.get(tensor, "")) == 1
        return alike[0] if is_only_one else tensor

    def marked(self, finding: Finding, theirs: Sequence[Finding], has_rows: bool) -> Finding:
        """With what the baseline has too: the same code and tensor, and the same tokens' rows."""
        name, pair = self._old_name(finding.tensor), self.pairs.get(finding.tensor)
        alike = (each for each in theirs if each.code == finding.code)
        # The tensor of stale weights is only an example.
        other = next((x for x in alike if x.tensor == name or x.code == "stale-weights"), None)

        def renumbered(ids: Ids) -> Ids:
            return pair.new_ids(ids) if pair and has_rows and len(ids) else ids

        known = [renumbered(ids) for ids in (other.ids, other.borderline_ids)] if other else []
        if pair and finding.code in _RELATIVE_CODES:
            known.append(pair.unchanged)
        shared = finding.ids[np.isin(finding.ids, np.concatenate([finding.ids[:0], *known]))]
        is_inherited = len(shared) == len(finding.ids) and bool(other or len(shared))
        if other and other.counts_only_if_new and not finding.counts_only_if_new:
            is_inherited = False  # The baseline has only a lesser fault of this code.
        elif other and finding.disagreements:
            is_inherited = all(
                any(
                    _is_same(new, old, renumbered(np.array(old.ids, np.int64)))
                    for old in other.disagreements
                )
                for new in finding.disagreements
            )
        return replace(finding, inherited_ids=shared, is_inherited=is_inherited)


def _is_same(new: Disagreement, old: Disagreement, renumbered: Ids) -> bool:
    ids = tuple(renumbered.tolist())
    return (new.key, new.ids) == (old.key, ids) and (new.value == old.value or ids != old.ids)


@check(
    "rows-misaligned",
    "error",
    "Use the vocabulary that the rows were trained with, or move the rows with their tokens.",
    scope="baseline",
    item_advice="Export the keys and the vectors again, in one order.",
)
def rows_misaligned(comparison: Comparison) -> Iterator[Finding]:
    for pair in comparison.stored_pairs:
        ids, shift = pair.misaligned

        def wording(ids: Ids, shift: int | None = shift) -> str:
            rows = counted(len(ids), "row holds", "rows hold")
            way = "later" if (shift or 0) > 0 else "earlier"
            ending = f": they stand {counted(abs(shift), 'ID')} {way}" if shift else ""
            return f"{rows} values that the baseline has for another{ending}"

        if len(ids):
            yield Finding(ids, wording, {"shift": shift}, tensor=pair.new.origin.tensor)


@check(
    "table-replaced",
    "warning",
    "The rest of the model was trained with the old rows. See whether loading reported this tensor "
    "as newly initialised.",
    scope="baseline",
    item_advice="Vectors from the two cannot be mixed. `embcli diff` compares their neighbours.",
)
def table_replaced(comparison: Comparison) -> Iterator[Finding]:
    for pair in comparison.stored_pairs:
        if found := _replacement(pair):
            yield replace(found, tensor=pair.new.origin.tensor)


def _replacement(pair: TablePair) -> Finding | None:
    old, new, changes, none = pair.old, pair.new, pair.changes, np.empty(0, np.int64)
    if old.dim != new.dim:
        text = f"it is {new.dim:,} wide, and the baseline's is {old.dim:,}"
        return Finding(none, text, {"mean_cosine": None}, new.rows)
    if changes is None or 2 * len(pair.misaligned[0]) > len(changes.cosines):
        return None
    # A row near the mean has no direction of its own, and any training turns it.
    telling = np.isfinite(changes.cosines) & (changes.old_spreads > 0)
    telling &= changes.old_spreads >= lower_median(changes.old_spreads[telling]) / 2
    cosines = changes.cosines[telling]
    if not len(cosines):
        return None
    details = {"mean_cosine": float(cosines.mean())}
    if cosines.mean() < min(0.5, max(_UNRELATED, 4 / sqrt(len(cosines) * new.dim))):
        text = f"its rows are unrelated to the baseline's: the mean cosine is {cosines.mean():.2f}"
        if not changes.new_spreads[telling].any():
            text = "its rows all have one value, and the baseline's do not"
        return Finding(none, text, details, new.rows)
    is_lost = cosines < 2 * _UNRELATED
    if lower_median(cosines[~is_lost]) < _KEPT:
        return None
    scale = lower_median(changes.new_spreads[telling] / changes.old_spreads[telling])
    lost = np.setdiff1d(pair.ids[1][telling][is_lost], pair.misaligned[0])
    if len(lost) > max(1, _LARGE_SHARE * len(cosines)):
        wording = "unrelated to the baseline's, though the others have hardly changed"
        return Finding(
            lost, lambda ids: f"{counted(len(ids), 'row is', 'rows are')} {wording}", details
        )
    if not 1 / _MOST_SCALED < scale < _MOST_SCALED:
        return Finding(none, f"its rows are the baseline's, times {scale:.3g}", details, new.rows)
    return None
