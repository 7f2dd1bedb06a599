"""The last paragraph of `diff`'s report. It calls only what was compared "the same"."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite, isnan
from typing import TYPE_CHECKING

from embcli.commands.shared.row_lists import short_name
from embcli.commands.shared.two_sources import drift_remark, hold_items, with_tokens
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted, listed

if TYPE_CHECKING:
    from embcli.commands.diff.result import DiffResult, RowExamples

# How far the share of common neighbours lies above chance, and the words for it.
_OVERLAP_WORDS = ((0.95, "nearly all kept"), (0.5, "mostly kept"), (0.2, "partly kept"))
_GOOD_RECALL = 0.9


def is_misaligned(result: DiffResult) -> bool:
    """Whether rows only seem to have changed, because they are compared with the wrong ones."""
    is_shifted = bool(result.shift) and 2 * (result.identical or 0) < result.matched
    return is_shifted or bool(result.equal_by_id)


def has_no_finite_loss(result: DiffResult) -> bool:
    return not isfinite((result.verified and result.verified.bits_per_byte_b) or 0)


def precise(cosine: float | None) -> str:
    """With enough digits that only 1 reads as 1."""
    if cosine is None or isnan(cosine):
        return "undefined"
    texts = (f"{cosine:.{digits}f}" for digits in (4, 6, 8))
    return next((text for text in texts if float(text) < 1), "1.0000")


@dataclass(frozen=True)
class Verdict:
    result: DiffResult
    a: Table
    b: Table
    examples: RowExamples
    alike_by_id: bool

    def text(self) -> str:
        result = self.result
        said = [*self._same(), *self._rest_of_model()] if result.equal else [self._difference()]
        if result.gates.min_cosine is not None and not result.equal:
            said += self._rest_of_model()
        return " ".join([*said, *self._behaviour(), *self._gates()])

    @property
    def _subject(self) -> str:
        if self.result.selected:
            return "The chosen rows"
        role = self.a.origin.role
        has_role = role == self.b.origin.role != "other"
        return (
            f"The {role} tables"
            if has_role and (self._other_tensors or self.result.other_tables)
            else "The tables"
        )

    @property
    def _other_tensors(self) -> int:
        most = max(len(table.contents.tensors) for table in (self.a, self.b))
        return max(0, most - 1 - len(self.result.other_tables))

    @property
    def _noun(self) -> str:
        return "key" if hold_items(self.a, self.b) else "word"

    def _same(self) -> Iterator[str]:
        result, ours, theirs = self.result, self.a.vocab.tokens, self.b.vocab.tokens
        others = [f"the {each.role} tables" for each in result.other_tables if not each.equal]
        if result.tokenizer_equal is False:
            others.append("the tokenizers")
        elif result.by == "id" and len(ours) and len(theirs):
            are_same = len(ours) == len(theirs) and ours.same_at(theirs, range(len(ours)))
            others += [] if are_same else [f"their {self._noun}s"]
        if result.tokenizer_equal is not None and not result.selected:
            from embcli.sources.models.chat_templates import chat_template_of

            one, other = (each and each.text for each in map(chat_template_of, (self.a, self.b)))
            others += ["the chat templates"] * (one != other)
        within = f" within {option('atol')}" if result.max_difference else ""
        but = f", but {listed(others)} differ" if others else ""
        yield f"{self._subject} are the same{within}{but}."
        if equal := [each.role for each in result.other_tables if each.equal]:
            yield f"The {listed(equal)} tables are equal."
        if result.tokenizer_equal is False and not result.input:
            yield f"{option('input')} shows how they split your text."

    def _rest_of_model(self) -> Iterator[str]:
        result = self.result
        left = []
        if self._other_tensors and not result.verified and not result.selected:
            left.append(counted(self._other_tensors, "other tensor"))
        has_tokenizer = self.a.vocab.tokenizer or self.b.vocab.tokenizer
        if has_tokenizer and result.tokenizer_equal is None and not result.input:
            left.append("tokenizers")
        if left:
            yield f"Not compared: {listed(left)}."

    def _difference(self) -> str:
        result = self.result
        if result.equal_by_id and not (result.changed or result.scaled):
            return f"The rows are equal by ID, and only the {self._noun}s differ."
        if result.equal_by_id:
            return (
                f"The rows are equal by ID, and only the {self._noun}s moved. So in one of the "
                f"two, {self._noun}s lead to rows that are not theirs."
            )
        if result.shift:
            way = f"{counted(abs(result.shift), 'ID')} {'later' if result.shift > 0 else 'earlier'}"
            shifted = f"Most of B's rows are A's, shifted to {way}"
            if not is_misaligned(result):
                return " ".join([*self._changes(), f"{shifted}."])
            fault = f", and their {self._noun}s did not move with them" * (result.by == "token")
            return f"{shifted}{fault}."
        if not result.matched and result.selected:
            return self._unpaired()
        if not result.matched:
            noun = "key" if hold_items(self.a, self.b) else "token"
            return f"The tables have no {noun} in common. {option('by', 'id')} compares row by row."
        return " ".join([*(self._changes() if result.same_space else self._spaces())])

    def _changes(self) -> Iterator[str]:
        result, is_items = self.result, hold_items(self.a, self.b)
        kinds = ("changed", "scaled", "added", "removed", "moved")
        parts = [(getattr(result, kind), kind) for kind in kinds if getattr(result, kind)]
        said = [f"{counted(parts[0][0], 'row')} {parts[0][1]}"]
        said += [f"{count:,} {kind}" for count, kind in parts[1:]]
        if is_items and [kind for _, kind in parts] == ["moved"]:
            yield f"Each key kept its vector, and only the order differs: {said[0]}."
            return
        yield f"{self._subject} differ: {listed(said)}."
        if is_items:
            yield from self._migration()
        elif result.drift_dominates and not result.remove_drift:
            yield drift_remark(result.drift_share or 0)
        if result.scaled and (result.scale_factor or 1) < 1 and not is_items:
            yield "Weight decay shrinks rows in this way when they are never looked up."
        is_strict = not result.atol and result.gates.min_cosine is None
        if result.changed and result.a.dtype != result.b.dtype and is_strict:
            yield f"The types differ too; {option('atol')} or {option('min_cosine')} allows for it."

    def _spaces(self) -> Iterator[str]:
        result, sampling = self.result, self.result.sampling
        if self.alike_by_id:
            yield (
                f"Rows of one {self._noun} are unrelated, but rows of one ID are alike. So the "
                f"{self._noun}s probably moved without their rows; {option('by', 'id')} compares "
                "them so."
            )
            return
        why = "do not share coordinates" if result.a.dim == result.b.dim else "differ in width"
        yield f"Two spaces: the tables {why}, so row distances mean nothing."
        if result.neighbor_overlap is not None and sampling and (sampling.neighbors or 0) > 4:
            chance = sampling.overlap_by_chance or 0
            gain = (result.neighbor_overlap - chance) / (1 - chance)
            words = next((words for least, words in _OVERLAP_WORDS if gain >= least), "mostly lost")
            yield f"Neighbours are {words}."
        if hold_items(self.a, self.b):
            yield from self._migration()

    def _migration(self) -> Iterator[str]:
        result = self.result
        recall, again = result.cross_recall, "so to switch, embed every item again"
        if result.a.dim != result.b.dim:
            yield f"B's vectors cannot query an index of A's, {again}."
        elif recall is not None and result.sampling and (result.sampling.neighbors or 0) > 4:
            advice = "" if recall >= _GOOD_RECALL else f", {again}"
            yield f"As queries on A, B's vectors find {recall:.0%} of the old neighbours{advice}."

    def _unpaired(self) -> str:
        if not self.result.added:
            return "The chosen rows are only in A, so they have nothing to be compared with."
        said = "The chosen rows have no partner in A, so how far they moved cannot be measured."
        if hold_items(self.a, self.b):
            return said
        return f"{said} Compare with a checkpoint from after they were added, or `embcli check` B."

    def _behaviour(self) -> Iterator[str]:
        splits, verified = self.result.input, self.result.verified
        if splits and splits.split_differently:
            documents = counted(splits.documents, "document")
            yield f"They split {splits.split_differently:,} of {documents} differently."
        elif splits:
            yield "They split every document alike."
        if not verified:
            return
        if verified.equal:
            what = "loss" if verified.kind == "causal" else "vector, up to its length"
            yield f"Both models give each document the same {what}."
        elif verified.kind == "encoder":
            yield "The models give other vectors."
        elif (ours := verified.bits_per_byte_a) and (theirs := verified.bits_per_byte_b):
            change = abs(theirs / ours - 1)
            if isnan(change):
                yield "A model's loss is not finite."
            else:
                yield f"B predicts the text {change:.2%} {'worse' if theirs > ours else 'better'}."

    def _gates(self) -> Iterator[str]:
        result, gates = self.result, self.result.gates
        if result.passed is None:
            return
        said = []
        if gates.min_overlap is not None:
            overlap = result.neighbor_overlap
            value = "undefined" if overlap is None else f"{overlap:.3f}"
            said.append(f"the overlap is {value}, against {gates.min_overlap:g}")
            if overlap is not None and abs(overlap - gates.min_overlap) < (
                result.neighbor_overlap_margin or 0
            ):
                said[-1] += ", which is within its margin"
        by_vectors = result.verified and result.verified.kind == "encoder"
        if gates.min_cosine is not None:
            said.append(self._lowest_cosine(bool(by_vectors)))
        judges_splits = not by_vectors or gates.min_cosine is None
        if judges_splits and result.input and result.input.split_differently:
            said.append("documents split differently")
        if has_no_finite_loss(result):
            said.append("B's loss is not finite")
        yield f"{'Passed' if result.passed else 'Failed'}: {'; '.join(said)}."

    def _lowest_cosine(self, of_vectors: bool) -> str:
        result, against = self.result, f"against {self.result.gates.min_cosine:g}"
        if of_vectors and result.verified:
            lowest = precise(result.verified.min_cosine)
            return f"the lowest cosine of a document's vectors is {lowest}, {against}"
        if unpaired := result.added + result.removed:
            return f"{counted(unpaired, 'row has', 'rows have')} no partner, and so no cosine"
        row = self.examples.most_turned
        at = "" if row is None else f", at row {short_name(with_tokens(self.a, self.b), row)}"
        return f"the lowest cosine is {precise(result.min_cosine)}{at}, {against}"
