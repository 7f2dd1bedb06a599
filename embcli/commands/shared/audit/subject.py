"""What a check of one table is given: that table, and the model around it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from embcli.commands.shared.audit.added_rows import AddedRows, added_ids, judge_added_rows
from embcli.commands.shared.audit.findings import Groups
from embcli.commands.shared.audit.input_counts import InputCounts
from embcli.commands.shared.audit.repeats import copies_among, equal_rows
from embcli.commands.shared.audit.token_stats import TokenStats, token_stats_of
from embcli.commands.shared.audit.value_stats import ValueStats, value_stats_of
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.sources.models.model_facts import AuditedModel

if TYPE_CHECKING:
    from embcli.commands.shared.audit.tokenizer_trial import TokenizerTrial


@dataclass(frozen=True, eq=False)
class Subject:
    """The table and its tokens are each read once, however many checks ask."""

    table: Table
    model: AuditedModel
    main: "Subject | None" = None  # None in the main table's own subject
    input_counts: InputCounts | None = None

    @cached_property
    def value_stats(self) -> ValueStats:
        return value_stats_of(self.table)

    @cached_property
    def token_stats(self) -> TokenStats:
        if self.main and self.shares_tokens and self.table.rows == self.main.table.rows:
            return self.main.token_stats
        return token_stats_of(self.table)

    @cached_property
    def tokenizer(self) -> "TokenizerTrial | None":
        """None if there is none, or if one table of a model is audited alone."""
        if not (self.table.vocab.tokenizer and (self.model.is_whole or self.table.is_fresh)):
            return None
        from embcli.commands.shared.audit.tokenizer_trial import TokenizerTrial

        return TokenizerTrial(self.table, self.token_stats, self.model.builds_tokenizer)

    @property
    def shares_tokens(self) -> bool:
        """Whether its IDs mean what the main table's do."""
        return self.main is None or self.table.vocab is self.main.table.vocab

    @cached_property
    def added(self) -> AddedRows:
        """A verdict on each token that was added to the vocabulary."""
        ids = self._added_ids[: None if self.table.origin.role in ("token", "head") else 0]
        deviation = self.model.declared.initial_deviation
        ids = ids[ids < self.table.rows]
        copies = self.added_copies if len(ids) else ids
        return judge_added_rows(
            self.table, self.value_stats, self.token_stats, ids, copies, deviation
        )

    @cached_property
    def equal_rows(self) -> Groups:
        return equal_rows(self.table, self.value_stats)

    @cached_property
    def added_copies(self) -> Ids:
        return copies_among(self._added_ids, self.equal_rows)

    @cached_property
    def _added_ids(self) -> Ids:
        if self.main and self.shares_tokens:
            return self.main._added_ids
        return added_ids(self.table, self.value_stats, self.token_stats, self.model.chat_template)
