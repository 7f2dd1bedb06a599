"""Gather what `check` audits: every table of a model, and what its files say about them."""

import re
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from embcli.core import limits
from embcli.core.contents import StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.matrix import CastMatrix, Matrix
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.table import NO_PADDING, Origin, Table
from embcli.core.vocab import Vocab
from embcli.sources.folders import UnavailableError
from embcli.sources.memory.arrays import MemoryMatrix
from embcli.sources.models import choose, comparing, declared, layouts, model_config, vocab_files
from embcli.sources.models.chat_templates import chat_template_of
from embcli.sources.models.incomplete import IncompleteTableError, incomplete_tables
from embcli.sources.models.inventory import table_roles, tying_of
from embcli.sources.models.model import shards_in
from embcli.sources.models.model_config import Config
from embcli.sources.models.model_facts import (
    AuditedModel,
    AuditedTable,
    Copy,
    IncompleteTable,
    TieFault,
    ValueChecks,
)
from embcli.sources.models.roles import TensorRoles, has_part, module_path
from embcli.sources.models.shards import MissingShardError, ShardedTensors
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE
from embcli.sources.models.weight_sets import stale_weights
from embcli.sources.source import Source

# Fresh values hold no faults. Those of a small table are still summarised, for a learner to see.
_MOST_FRESH_ROWS = 1_000_000
_TOKENIZER_FILES = (
    *vocab_files.NAMES,
    vocab_files.MERGES,
    SETTINGS_FILE,
    "special_tokens_map.json",
    "added_tokens.json",
)


def one_table(table: Table, with_template: bool = True) -> AuditedModel:
    """A table by itself, with no look at the rest of its model."""
    skips_values = table.is_fresh and table.rows > _MOST_FRESH_ROWS
    return AuditedModel(
        table.origin.source,
        [AuditedTable(table, "none" if skips_values else "all")],
        declared.declared_in(table.contents),
        chat_template=chat_template_of(table) if with_template else None,
        not_checked=["the values: they are random, and no file holds them"] * skips_values,
    )


def whole_model(
    source: Source, live_generation: Config | None, needs_one_table: bool = False
) -> AuditedModel:
    """`needs_one_table` says that an option is about the token table, which must then be clear.

    `live_generation` is what a model in memory holds in place of a generation_config.json.
    """
    with source.open_files.collecting():
        try:
            source, main, unreadable = _opened(source, needs_one_table)
        except IncompleteTableError as error:
            rest = ["the rest of the model: it cannot be audited without its token table"]
            return AuditedModel(
                source.name, [], incomplete=_all_incomplete(source, error), not_checked=rest
            )
        if not _is_audited_whole(source):
            return one_table(main)
        return _Gatherer(source, main).model(live_generation, unreadable)


def _is_audited_whole(source: Source) -> bool:
    return bool(source.tensors) and source.options.tensor is None and not source.options.transpose


def _opened(source: Source, needs_one_table: bool) -> tuple[Source, Table, str | None]:
    """Other commands stop at a damaged tokenizer. Here its fault is returned, to be a finding."""
    folder = source.folder if _is_audited_whole(source) and source.options.vocab is None else None
    # This raises for a file that cannot be fetched, which is not known to be damaged.
    names = [name for name in _TOKENIZER_FILES if folder and folder.has(name)]
    try:
        return source, _main_table(source, needs_one_table), None
    except EmbcliError as error:
        name = next((name for name in names if f"/{name}" in error.cause), None)
        if folder is None or name is None:
            raise
        file = folder.open_whole(name)
        file.read(0, min(file.size, limits.JSON_BYTES.most))  # So does this.
        source = replace(source, contents=replace(source.contents, read_vocab=lambda rows: Vocab()))
        return source, _main_table(source, needs_one_table), error.cause


def _main_table(source: Source, needs_one_table: bool) -> Table:
    """The token table. Where there are several or none, the first table stands for the model."""
    try:
        return source.table()
    except choose.NoChoiceError as error:
        about_tokens = source.options.stated().keys() & {"tensor", "vocab", "padding_idx"}
        tables = source.tables
        if (
            needs_one_table
            or about_tokens
            or not tables
            or isinstance(error, choose.QuantisedError)
        ):
            raise
        tokens = len(source.contents.read_vocab(None))
        fitting = (
            name
            for name, role in tables.items()
            if role == "token" and source.tensors[name].shape[0] == tokens
        )
        return source.table(next(fitting, next(iter(tables))))


def _all_incomplete(source: Source, first: IncompleteTableError) -> list[IncompleteTable]:
    heads = incomplete_tables(source.name, TensorRoles(source.contents), "head")
    others = (
        [] if source.options.tensor else [each for each in heads if each.tensor != first.tensor]
    )
    return [IncompleteTable(each.tensor, each.cause, each.fix or "") for each in (first, *others)]


class _Gatherer:
    def __init__(self, source: Source, main: Table) -> None:
        self._source, self._main, self._contents = source, main, source.contents
        self._checkpoint = TensorRoles(source.contents)
        self._name = str(main.origin.tensor)
        self._roles = table_roles(source.contents) | {self._name: main.origin.role}
        self._is_transformers_model = "model_type" in source.config
        self._incomplete: list[IncompleteTable] = []
        self._not_checked: list[str] = []
        self._unread: list[str] = []
        self._copies: dict[str, Copy] = {}

    def model(
        self, live_generation: Config | None, unreadable_tokenizer: str | None
    ) -> AuditedModel:
        contents, config, folder = self._contents, self._contents.config, self._contents.folder
        for error in incomplete_tables(self._source.name, self._checkpoint, "head"):
            self._incomplete.append(IncompleteTable(error.tensor, error.cause, error.fix or ""))
        if self._lacks_token_table():
            cause = f"{self._source.name} has an output head, and no token table"
            fix = "A loader will give the table random values. Save the whole model again."
            self._incomplete.append(IncompleteTable(self._name, cause, fix))
        tables = self._tables()
        is_of_tokens = self._main.origin.role == "token"
        generation = live_generation or declared.generation_settings(contents)
        settings = declared.token_settings(contents, self._main.vocab, generation)
        is_of_text = not unreadable_tokenizer
        return replace(
            one_table(self._main, is_of_text),
            tables=tables,
            is_whole=True,
            copies=self._copies,
            incomplete=self._incomplete,
            not_checked=self._not_checked,
            unread=self._unread,
            unreadable_tokenizer=unreadable_tokenizer,
            missing_shards=self._missing_shards(),
            head_widths=self._head_widths(),
            head_shortfall=model_config.head_shortfall(config),
            output_sizes=frozenset(model_config.output_sizes(config)),
            has_tied_head=self._has_tied_head(),
            generates=model_config.generates(config),
            token_settings=list(settings) if is_of_tokens and is_of_text else [],
            generation_file=declared.generation_name(contents, generation),
            suppressed_ids=declared.suppressed_ids(contents, generation),
            tie_faults=self._tie_faults if is_of_tokens else list,
            stale_weights=partial(stale_weights, folder, self._source.options, self._not_checked)
            if folder
            else list,
        )

    def _tables(self) -> list[AuditedTable]:
        tables = [AuditedTable(self._main, self._checks_for(self._name))]
        biases = dict.fromkeys(self._checkpoint.head_biases(self._with_role("head")), "bias")
        for name, role in (self._roles | biases).items():
            if name != self._name and (tensor := self._readable(name)):
                originals = (str(each.table.origin.tensor) for each in tables)
                original = next((each for each in originals if self._is_copy(name, each)), None)
                if original:
                    self._copies[name] = Copy(role, original)
                elif table := self._open(name, role, tensor):
                    tables.append(AuditedTable(table, self._checks_for(name)))
        return tables

    def _checks_for(self, name: str) -> ValueChecks:
        """Positions, patches and biases hold zeros and repeats by design. NaN is still a fault."""
        roles = ("token", "head") if self._is_transformers_model else ("token", "head", "other")
        is_spare_copy = name != self._name and has_part(name, layouts.AVERAGED_COPY)
        return "all" if self._roles.get(name) in roles and not is_spare_copy else "non-finite"

    def _readable(self, name: str) -> StoredTensor | None:
        try:
            tensor = self._contents.tensors[name]
            choose.check_not_quantised(self._source.name, self._contents, name)
        except (UnavailableError, IncompleteTableError) as error:
            if isinstance(error, UnavailableError) and not isinstance(error, MissingShardError):
                # An adapter without its base, or a model that is only partly cached, is not broken.
                self._skip(name, f"{error.cause}. {error.fix}".rstrip("."))
                return None
            alone = f"{option('tensor', 'token')} checks the token table alone."
            self._incomplete.append(IncompleteTable(name, error.cause, f"{error.fix} {alone}"))
            return None
        except choose.QuantisedError:
            self._skip(name, "it holds quantised codes, not values")
            return None
        return tensor if prod(tensor.shape) else None

    def _skip(self, name: str, why: str) -> None:
        self._not_checked.append(f"{visible(name)}: {why}")
        if self._roles.get(name) in ("token", "head"):
            self._unread.append(name)
            warn(f"{quoted(name, 200)} was not checked: {why}")

    def _is_copy(self, name: str, original: str) -> bool:
        first, second = self._contents.tensors[original], self._contents.tensors[name]
        if first.shape != second.shape or not comparing.are_comparable(first, second):
            return False
        try:
            return comparing.same_values(first, second)
        except EmbcliError:  # Opening it as a table will say why.
            return False

    def _open(self, name: str, role: str, tensor: StoredTensor) -> Table | None:
        main, options = self._main, self._source.options
        try:
            matrix = _as_column(tensor) if role == "bias" else tensor.open()
            limits.WIDTH.check(matrix.shape[1], name)
            matrix.read(0, 1)
        except EmbcliError as error:
            if role in ("token", "head", "bias"):
                raise
            self._skip(name, error.cause)
            return None
        if options.dtype not in (None, matrix.dtype):
            matrix = CastMatrix(matrix, str(options.dtype))
        is_only_table = len(self._with_role("token") + self._with_role("other")) == 1
        is_output = role in ("head", "bias") and (is_only_table or matrix.shape[0] == main.rows)
        is_alike = role == "token" and matrix.shape[0] == main.rows and self._is_transformers_model
        vocab, padding = Vocab(), tensor.padding or NO_PADDING
        if is_output or is_alike:
            has_row = main.padding_idx is not None and main.padding_idx < matrix.shape[0]
            vocab, padding = main.vocab, main.padding if has_row else NO_PADDING
        origin = Origin(main.origin.source, name, role)
        return Table(matrix, vocab, padding, origin, self._contents, self._source)

    def _missing_shards(self) -> list[str]:
        """The shards that hold no table are not needed here, but a loader needs them all."""
        folder, tensors = self._contents.folder, self._contents.tensors
        if not folder or folder.is_offline or not isinstance(tensors, ShardedTensors):
            return list(self._contents.missing_shards)
        if all(map(folder.is_available_offline, shards := sorted(shards_in(folder)))):
            list(tensors.values())  # Reading its header shows whether a shard was cut short.
        return [name for name in shards if not folder.has(name)]

    def _head_widths(self) -> frozenset[int]:
        """A model may project its states before the head, and then some tensor has that size."""
        heads = self._with_role("head")
        if not heads or self._contents.heads is not None:
            return frozenset()
        widths = {self._main.dim, *model_config.head_input_sizes(self._contents.config)}
        for name in self._contents.tensors:
            is_inner = self._is_transformers_model and re.search(r"\.\d+\.\w+\.", name)
            if name not in heads and not is_inner and (tensor := self._checkpoint.tensor(name)):
                widths.update(tensor.shape)
        return frozenset(widths)

    def _has_tied_head(self) -> bool:
        heads = self._with_role("head")
        heads += [self._name] * (self._checkpoint.role_of(self._name) == "head")
        tying = tying_of(self._checkpoint, self._name, heads, dict.fromkeys(self._copies, True))
        return bool(tying.tied and (heads or model_config.has_language_head(self._contents.config)))

    def _tie_faults(self) -> list[TieFault]:
        config, tensors = self._contents.config, self._contents.tensors
        stated, table = model_config.states_tie(config), tensors[self._name]
        heads = self._with_role("head")
        if stated is False and not heads and model_config.has_language_head(config):
            is_head = self._checkpoint.role_of(self._name) == "head"
            is_missing = not (self._incomplete or is_head or self._may_have_counterpart())
            return [TieFault(self._name, None, np.empty(0, np.int64))] if is_missing else []
        if not stated or config.get("model_type") in layouts.FLAG_IS_NOT_ABOUT_THE_HEAD:
            return []
        # Use only heads that are known by name. One guessed from its size does not justify a
        # warning.
        tied = [] if self._copies.keys() & heads else self._checkpoint.named("head")
        if re.search(r"(?:^|\.)shared$", module_path(self._name)):
            tied += self._with_role("token")
        return [
            TieFault(self._name, name, comparing.differing_rows(table, other))
            for name in tied
            if name != self._name
            and name not in self._copies
            and (other := self._checkpoint.tensor(name))
            and other.shape == table.shape
            and comparing.are_comparable(table, other)
        ]

    def _lacks_token_table(self) -> bool:
        config = self._contents.config
        return (
            self._main.origin.role == "head"
            and not self._with_role("token")
            and model_config.is_causal(config)
            and model_config.states_tie(config) is False
            and not self._may_have_counterpart()
        )

    def _may_have_counterpart(self) -> bool:
        """Whether the missing head or table could be there, under a name that embcli lacks."""
        rows, role = self._main.rows, self._main.origin.role
        names = (name for name in self._contents.tensors if self._roles.get(name) != role)
        tensors = map(self._checkpoint.tensor, names)
        return any(not each or (len(each.shape) > 1 and rows in each.shape) for each in tensors)

    def _with_role(self, role: str) -> list[str]:
        return [name for name in self._roles if self._roles[name] == role]


def _as_column(bias: StoredTensor) -> Matrix:
    """One row for each token, so that a finding can name the tokens."""
    values = bias.to_array().reshape(-1, 1)
    column = MemoryMatrix(values, values.dtype.name)
    column.dtype = bias.dtype
    return column
