"""What every check is given: one table, and what is known about the model around it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from embcli.analysis.audit.census import Census, census_of
from embcli.analysis.audit.model_facts import Declared
from embcli.analysis.audit.survey import TableStatistics, survey_of
from embcli.core.table import Table

if TYPE_CHECKING:
    from embcli.analysis.audit.inputs import InputTally


@dataclass(frozen=True, eq=False)
class Subject:
    """The table and its tokens are each read once, however many checks ask."""

    table: Table
    declared: Declared = field(default_factory=Declared)
    tally: "InputTally | None" = None

    @cached_property
    def survey(self) -> TableStatistics:
        return survey_of(self.table)

    @cached_property
    def census(self) -> Census:
        return census_of(self.table)
