"""What `edit` would do, for `usage` and `check` to advise on."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain

from embcli.commands.edit import new_tokens
from embcli.commands.edit.model import EditableModel, open_model
from embcli.commands.edit.plan import EditRequest, Trim
from embcli.commands.edit.planning import make_plan
from embcli.commands.edit.repairs import has_diverged, why_unsafe
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.commands.shared.audit import Finding
from embcli.commands.shared.corpora import CorpusCounts
from embcli.core import dtypes
from embcli.core.errors import EmbcliError
from embcli.core.table import Table
from embcli.sources.source import Source


class Preview:
    """For a table whose tokenizer has just split a corpus. `source` is None if it has no trim."""

    def __init__(self, table: Table, source: Source | None) -> None:
        self._model: EditableModel | None = None
        self._old = Vocabulary(table.vocab, table.origin.source)
        if source:
            with suppress(EmbcliError), (model := open_model(source)).explaining_damage():
                if model.vocabulary.vocab is table.vocab:
                    self._old = model.vocabulary  # so that its tokenizer is parsed once
                self._model = model
        self._old.reuse_tokenizer()

    def addable(self, words: Sequence[str], most: int) -> list[str]:
        """The first of those words that `add` would neither skip nor refuse."""
        old = self._old
        try:
            if not old.document:
                return list(words[:most])
        except EmbcliError:  # `edit` cannot rewrite this tokenizer, so nothing more is known.
            return list(words[:most])
        old.expect(chain.from_iterable(map(new_tokens.texts_to_split, words[: 3 * most])))
        found: list[str] = []
        for start in range(0, len(words), 3 * most or len(words) or 1):
            entries = {}
            for word in words[start : start + 3 * most]:
                with suppress(EmbcliError):
                    if new_tokens.existing_id(word, False, old) is None:
                        entries[word] = new_tokens.entry_for(word, False, old)
            cutting = new_tokens.cutters(entries.values(), old)
            found += [word for word in entries if entries[word].content not in cutting]
            if len(found) >= most:
                break
        return found[:most]

    def joins_spaces(self) -> bool:
        """Whether a new word's token starts with the space before it."""
        try:
            return new_tokens.spaces_join_words(self._old)
        except EmbcliError:  # The tokenizer is SentencePiece's own, which drops a space.
            return False

    def trimmed(self, counts: CorpusCounts, min_count: int) -> tuple[int, int] | None:
        """The rows that a trim would keep, and the bytes that it would save. None if refused."""
        if self._model is None:
            return None
        trim = Trim(counts.for_trim, min_count, first_words=counts.first_words)
        try:
            rows = make_plan(self._model, EditRequest(trim=trim)).rows
        except EmbcliError:
            return None
        tensors = self._model.token_tensors
        row_bytes = sum(
            each.width * dtypes.STORAGE[each.stored.dtype].itemsize for each in tensors.each
        )
        return rows, (tensors.rows - rows) * row_bytes


def mendable(
    source: Source, findings: Sequence[Finding], adds_rows: bool
) -> Callable[[Finding], bool]:
    """A test of whether `edit` can mend one of the source's findings."""
    try:
        if source.format not in ("safetensors", "torch"):
            return lambda finding: False
        model = open_model(source)
        tensors = {each.name: each for each in model.token_tensors.each}
    except EmbcliError:
        return lambda finding: False
    # `fix` makes every safe repair, so it is refused if any of them needs rows that it cannot make.
    needs_rows = adds_rows or any(each.code == "non-finite" for each in findings)

    def can_mend(finding: Finding) -> bool:
        settings = finding.details.get("disagreements")
        try:
            if needs_rows or not settings:
                model.require_known_tensors(len(model.vocabulary.vocab))
        except EmbcliError:
            return False
        if settings:
            return any(why_unsafe(model, finding, each) is None for each in settings)
        if finding.tensor not in tensors:
            return False
        if finding.code == "non-finite":
            return not has_diverged(len(finding.ids), tensors[finding.tensor].rows)
        return finding.code != "tokens-beyond-table" or not model.why_tokenizer_is_foreign

    return can_mend if tensors else lambda finding: False
