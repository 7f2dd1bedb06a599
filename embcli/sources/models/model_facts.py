"""A model as the audit sees it. `sources` reads these facts, and the checks judge them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.formats.tokenizer.chat_template import ChatTemplate

# The checks that a table's values get: every one, the search for NaN and infinity, or none.
ValueChecks = Literal["all", "non-finite", "none"]


@dataclass(frozen=True)
class Declared:
    """What a configuration says of the token table. One fitting value of each kind is enough."""

    file: str = "the configuration"
    sizes: frozenset[int] = frozenset()
    widths: Mapping[str, int] = field(default_factory=dict)  # by key
    padding_id: int | None = None
    initial_deviation: float | None = None  # of the random values that new rows start from


class AuditedTable(NamedTuple):
    table: Table  # its role may also be "bias": a head's bias, as one column
    checks: ValueChecks = "all"


class Copy(NamedTuple):
    """A tensor that equals an audited one in every value, and so is not audited again."""

    role: str
    of: str


class TokenSetting(NamedTuple):
    """One place that gives a special token's ID, or several."""

    kind: Literal["config", "generation", "tokenizer"]
    file: str
    key: str
    role: str  # bos, eos, pad and so on
    ids: tuple[int, ...]


class IncompleteTable(NamedTuple):
    tensor: str | None
    cause: str
    fix: str


class TieFault(NamedTuple):
    table: str
    other: str | None  # the tensor that should equal it, or None for an untied head that is absent
    differing_rows: Ids


class StaleWeights(NamedTuple):
    loaded_files: list[str]
    other_files: list[str]
    differing_tensors: list[str]


@dataclass(frozen=True)
class AuditedModel:
    name: str  # of its source
    # The first is the main table: the token table, if there is one. Empty if that is incomplete.
    tables: Sequence[AuditedTable]
    declared: Declared = field(default_factory=Declared)
    chat_template: ChatTemplate | None = None
    # The rest is empty where one table is audited alone.
    is_whole: bool = False
    copies: Mapping[str, Copy] = field(default_factory=dict)
    incomplete: Sequence[IncompleteTable] = ()
    not_checked: Sequence[str] = ()  # each with its reason
    unread: Sequence[str] = ()  # the token tables and heads among those
    unreadable_tokenizer: str | None = None  # why, where its files give no vocabulary at all
    # False saves the memory of a large one. Its steps are still loaded, and its files compared.
    builds_tokenizer: bool = True
    missing_shards: Sequence[str] = ()
    head_widths: frozenset[int] = frozenset()  # that a head may have. Empty if any will do.
    head_shortfall: int = 0  # rows of the token table that the head lacks by design
    output_sizes: frozenset[int] = frozenset()  # where the output has a vocabulary of its own
    has_tied_head: bool = False
    generates: bool = False
    token_settings: Sequence[TokenSetting] = ()
    generation_file: str | None = None  # the name of its generation settings, if it has any
    suppressed_ids: frozenset[int] = frozenset()  # that generation is told never to write
    # These two read weights, so they are called only if their findings are wanted.
    tie_faults: Callable[[], Iterable[TieFault]] = list
    stale_weights: Callable[[], Iterable[StaleWeights]] = list

    def with_role(self, *roles: str) -> list[Table]:
        return [each.table for each in self.tables if each.table.origin.role in roles]
