"""What a check of one table is given: that table, and the model around it."""

from dataclasses import dataclass
from functools import cached_property

from embcli.commands.check.audit.added_rows import AddedRows, added_ids, judge_added_rows
from embcli.commands.check.audit.census import Census, census_of
from embcli.commands.check.audit.equal_rows import copies_among, equal_rows
from embcli.commands.check.audit.findings import Groups
from embcli.commands.check.audit.survey import TableStatistics, survey_of
from embcli.commands.check.audit.tally import InputTally
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.sources.models.model_facts import AuditedModel


@dataclass(frozen=True, eq=False)
class Subject:
    """The table and its tokens are each read once, however many checks ask."""

    table: Table
    model: AuditedModel
    main: "Subject | None" = None  # None in the main table's own subject
    tally: InputTally | None = None

    @cached_property
    def survey(self) -> TableStatistics:
        return survey_of(self.table)

    @cached_property
    def census(self) -> Census:
        if self.main and self.shares_tokens and self.table.rows == self.main.table.rows:
            return self.main.census
        return census_of(self.table)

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
        return judge_added_rows(self.table, self.survey, self.census, ids, copies, deviation)

    @cached_property
    def equal_rows(self) -> Groups:
        return equal_rows(self.table, self.survey)

    @cached_property
    def added_copies(self) -> Ids:
        return copies_among(self._added_ids, self.equal_rows)

    @cached_property
    def _added_ids(self) -> Ids:
        if self.main and self.shares_tokens:
            return self.main._added_ids
        return added_ids(self.table, self.survey, self.census, self.model.chat_template)
