"""What was asked for, and the plan of changes that follows from it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from embcli.commands.shared.audit.findings import Finding
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.formats.tokenizer.document import AddedToken

# Why a row gets a new value. A "spare" row has no token, and only rounds the size up.
Reason = Literal["added", "reinitialised", "had no row", "non-finite", "swapped", "spare"]
# The findings that are about the values in rows, which can start again.
ROW_FINDINGS = (
    *("untrained-added-tokens", "undertrained", "non-finite"),
    *("zero-rows", "duplicate-rows", "norm-outliers"),
)


class Trim(NamedTuple):
    counts: Ids  # how often the corpus uses each ID
    min_count: int = 1
    keep: Sequence[int | str] = ()
    sample: Sequence[str] = ()  # some of its text, on which the trimmed tokenizer is tried
    first_words: Collection[str] = ()  # of its documents, which may follow a prompt
    documents: Sequence[Ids] = ()  # the IDs of some of its documents, spread over all of it
    uses: Ids | None = None  # as `counts`, but of its documents just as they are


class ExtensionCorpus(NamedTuple):
    new_tokens: int  # how many to learn from it
    words: Mapping[str, int]  # each with the space before it, and how often it occurs
    held_out: Sequence[str]  # text that `words` does not count
    sample: Sequence[str]  # some of the text that it does


@dataclass(frozen=True)
class EditRequest:
    add: Sequence[str] = ()
    add_special: Sequence[str] = ()
    like: Mapping[str, str] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)  # such as {"eos": "<|end|>"}
    reinit: Sequence[int | str] = ()
    # IDs to start again in one tensor only, as a finding of the audit names them.
    reinit_in: Sequence[tuple[str | None, Sequence[int]]] = ()
    multiple_of: int | None = None
    fix: bool = False
    findings: Sequence[Finding] = ()  # of the audit, for `fix` to mend
    trim: Trim | None = None
    extend: ExtensionCorpus | None = None


class TokenEntry(NamedTuple):
    """How the tokenizer comes to know a token."""

    content: str  # its stored form
    # Set if it is matched in the text before splitting. If None, it is a piece of the vocabulary.
    added: AddedToken | None = None
    score: float = 0.0  # of a Unigram piece


class RowStart(NamedTuple):
    """A row's new value comes from the rows of these old IDs. With none, from the mean row."""

    reason: Reason
    pieces: tuple[int, ...] = ()
    may_copy: bool = True  # an old row exactly


class Role(NamedTuple):
    """The token that gets a role, and the one that had it, by their new names and IDs."""

    token: str
    id: int
    former: str | None
    former_id: int | None


class Repair(NamedTuple):
    """What `--fix` does about a finding, or why it does nothing."""

    code: str
    text: str
    is_mended: bool = True
    tensor: str | None = None  # None: it is about the finding in every tensor


class SettingChange(NamedTuple):
    file: str
    path: tuple[str, ...]  # the sections, and then the key
    value: Any


class Saving(NamedTuple):
    """What an extension does to the text that was held out."""

    tokens_before: int
    tokens_after: int
    saving: float  # the share of the tokens that are gone
    unknown_before: int
    unknown_after: int


class Extension(NamedTuple):
    ids: frozenset[int]  # of the tokens that were learned, which are among the plan's `entries`
    merges: Sequence[tuple[str, str]]  # to go after the old ones
    texts: Sequence[str]  # of its corpus, on which the new tokenizer is tried
    held_out: Saving | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """IDs are those of the new model, unless a name says "old"."""

    old_rows: int
    rows: int
    tokens: list[str | None]  # of the new model, by ID
    kept: Ids | None  # after a trim, the old ID of each row that remains
    renames: Mapping[str, str]
    entries: Mapping[int, TokenEntry]  # of new tokens, and of those renamed or made special
    starts: Mapping[str, Mapping[int, RowStart]]  # by tensor, then by ID
    repairs: Sequence[Repair] = ()
    setting_changes: Sequence[SettingChange] = ()  # with old IDs, which are renumbered later
    sets_sizes: bool = False  # the settings' vocabulary sizes all become `rows`
    skipped: Mapping[str, str] = field(default_factory=dict)  # tokens not added, and why
    # Texts that split as before, but where a new token is found in them.
    same_splits: Sequence[str] = ()
    # Texts that do so unless they use a token that the trim removed as too rare.
    likely_splits: Sequence[str] = ()
    resplit_share: float | None = None  # estimated, of new documents like those of a trim's corpus
    # How many tokens the old model predicts, if its other rows only round the size up.
    unpadded_rows: int | None = None
    extension: Extension | None = None
    roles: Mapping[str, Role] = field(default_factory=dict)
    final_settings: Sequence[SettingChange] = ()  # made last, with the new IDs and names

    @property
    def changes_tokens(self) -> bool:
        return self.kept is not None or bool(self.entries or self.roles)

    @cached_property
    def ids_with_new_rows(self) -> set[int]:
        """The tokens that had no row before."""
        starts = (each for starts in self.starts.values() for each in starts.items())
        return {token_id for token_id, start in starts if start.reason in ("added", "had no row")}

    @cached_property
    def kept_output_rows(self) -> int:
        """How many of the `unpadded_rows` remain."""
        rows = self.unpadded_rows or 0
        return rows if self.kept is None else int((self.kept < rows).sum())

    @property
    def output_rows(self) -> int | None:
        """What `unpadded_rows` becomes."""
        last = max(self.ids_with_new_rows, default=0)
        return self.unpadded_rows and max(self.kept_output_rows, last + 1)

    def new_id(self, old_id: int) -> int | None:
        """None for an ID that the trim removed."""
        return old_id if self.kept is None else self._new_ids.get(old_id)

    def renumbered(self, old_id: int) -> int:
        """For an ID in the settings. A trim keeps all of those that have a row."""
        token_id = self.new_id(old_id)
        return old_id if token_id is None else token_id

    def new_name(self, token: str) -> str:
        return self.renames.get(token, token)

    def old_ids(self, stored_rows: int) -> Ids:
        """For each new row, the row of a tensor that it comes from, or -1 if there is none."""
        kept = np.arange(self.rows) if self.kept is None else self.kept
        old_ids = np.full(self.rows, -1)
        old_ids[: len(kept)] = np.where(kept < stored_rows, kept, -1)
        return old_ids

    @cached_property
    def _new_ids(self) -> dict[int, int]:
        kept = [] if self.kept is None else self.kept.tolist()
        return {old_id: new_id for new_id, old_id in enumerate(kept)}


# Each proof's name in a result, and what it shows.
_CLAIMS = {
    "merge": "every tensor of the adapter is applied",
    "swap": "the new tokenizer runs as in its source, with the old rows",
    "tokens": "every token has its planned ID and stays whole",
    "splits": "text splits as planned",
    "extension": "text decodes as before, in no more tokens",
    "roles": "every file gives each role to its token",
    "settings": "no setting holds an old name or ID",
    "files": "every tensor and file is accounted for",
    "check": "check finds no new error",
}
_UNFORESEEN = "embcli cannot make this edit safely. Make it with the model's own code."


class ProofError(EmbcliError):
    """The new model is not what the plan says."""

    def __init__(self, proof: str, fault: str, fix: str = _UNFORESEEN) -> None:
        claim = _CLAIMS[proof]
        super().__init__(f"cannot prove that {claim}, so nothing was written: {fault}", fix)


def refuse_any(proof: str, faults: Iterable[str]) -> None:
    for fault in faults:
        raise ProofError(proof, fault)
