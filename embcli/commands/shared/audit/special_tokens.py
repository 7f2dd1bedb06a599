"""Whether the configuration, the generation settings, the tokenizer and the chat template agree."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.shared.audit.findings import Disagreement, Finding, check
from embcli.commands.shared.audit.template import has_no_turn_end, unstopped_turn_end
from embcli.core.escapes import quoted
from embcli.core.table import Table
from embcli.core.wording import listed
from embcli.sources.models.model_facts import AuditedModel, TokenSetting

_NEVER_STOPS = "generation will not stop"

Stated = dict[tuple[str, str], TokenSetting]  # by kind and role


@check(
    "special-token-mismatch",
    "warning",
    "Make the files agree with the tokens that the model was trained on. eos_token_id may list "
    "several IDs.",
    scope="model",
)
def special_token_mismatch(model: AuditedModel) -> Iterator[Finding]:
    if not model.token_settings:
        return
    table = model.tables[0].table
    stated: Stated = {(each.kind, each.role): each for each in model.token_settings}
    faults = list(_without_rows(model, stated))
    # Only a model that generates uses these IDs. Many sound encoders keep stale defaults in them.
    if model.generates or any(kind == "generation" for kind, _ in stated):
        faults += [*_end_faults(model, table, stated), *_start_faults(table, stated)]
    # The tokenizer and the template may both name the end token that a setting lacks.
    distinct: dict[object, Disagreement] = {}
    for fault in faults:
        distinct.setdefault((fault.file, fault.key, fault.ids), fault)
    if distinct:
        yield Finding.of_disagreements(list(distinct.values()))
    elif model.generates and (template := model.chat_template):
        stops = {row for each in model.token_settings if each.role == "eos" for row in each.ids}
        if has_no_turn_end(table.vocab, template, stops):
            yield Finding(
                np.empty(0, np.int64),
                f"the chat template in {template.file} writes no end token after an answer, so "
                "training on chats does not teach the model to stop",
                {"mismatches": [], "disagreements": []},
                1,
                advice="End the assistant's turn with {{ eos_token }} in the template.",
                counts_only_if_new=True,
            )


def _without_rows(model: AuditedModel, stated: Stated) -> Iterator[Disagreement]:
    rows = max(table.rows for table in model.with_role("token", "other"))
    for setting in stated.values():
        # `config-mismatch` and `tokens-beyond-table` report these two.
        if setting.kind == "tokenizer" or (setting.kind, setting.role) == ("config", "pad"):
            continue
        if beyond := tuple(row for row in setting.ids if row >= rows):
            text = (
                f"{setting.key} in {setting.file} gives {_ids(beyond)}, and the table ends at ID "
                f"{rows - 1}"
            )
            others = (stated.get((kind, setting.role)) for kind in ("tokenizer", "config"))
            choices = [setting.ids, *(other.ids for other in others if other)]
            valid = ([row for row in ids if row < rows] for ids in choices)
            yield _fault(text, setting, next(filter(None, valid), []), beyond)


def _end_faults(model: AuditedModel, table: Table, stated: Stated) -> Iterator[Disagreement]:
    config, tokenizer = stated.get(("config", "eos")), stated.get(("tokenizer", "eos"))
    # Once a model has generation settings, transformers never falls back on its configuration.
    stops = stated.get(("generation", "eos")) if model.generation_file else config
    if stops is None:
        yield from _no_end_token(model, table, config, tokenizer)
        return
    valid = [row for row in stops.ids if row < table.rows]
    stop_at = f"{stops.key} in {stops.file} gives {_names(table, stops.ids)}"
    instead: tuple[int, ...] = ()
    if not valid:  # An ID with no row has been reported already, with these to replace it.
        instead = (tokenizer or config or stops).ids
    elif tokenizer and not set(tokenizer.ids) & set(stops.ids):
        text = f"the tokenizer ends with {_names(table, tokenizer.ids)}, but {stop_at}"
        yield _fault(f"{text}: {_NEVER_STOPS}", stops, [*valid, *tokenizer.ids], tokenizer.ids)
    elif config and not set(config.ids) & set(stops.ids) and max(config.ids) < table.rows:
        text = f"{config.key} in {config.file} gives {_names(table, config.ids)}, but {stop_at}"
        yield _fault(text, config, valid, config.ids)
    yield from _turn_end_fault(model, table, stops, stop_at, instead)


def _no_end_token(
    model: AuditedModel, table: Table, config: TokenSetting | None, tokenizer: TokenSetting | None
) -> Iterator[Disagreement]:
    if not (model.generates and model.generation_file):
        return
    unset = TokenSetting("generation", model.generation_file, "eos_token_id", "eos", ())
    lacks = f"{unset.file} has no ID for {unset.key}"
    # Speech and music models have a tokenizer with an end token that they never write.
    known = tokenizer if tokenizer and (config or model.chat_template) else config
    if known and max(known.ids) < table.rows:
        text = f"{known.key} in {known.file} gives {_names(table, known.ids)}, but {lacks}"
        yield _fault(f"{text}: {_NEVER_STOPS}", unset, list(known.ids), known.ids)
    yield from _turn_end_fault(model, table, unset, lacks)


def _turn_end_fault(
    model: AuditedModel,
    table: Table,
    stops: TokenSetting,
    stop_at: str,
    instead: tuple[int, ...] = (),
) -> Iterator[Disagreement]:
    template = model.chat_template
    if template and (end := unstopped_turn_end(table.vocab, template, instead or stops.ids)):
        ids = () if end.id is None else (end.id,)
        named = _names(table, ids) if ids else f"{quoted(end.text)}, which is not a token"
        text = f"the chat template in {template.file} ends a turn with {named}, but {stop_at}"
        valid = [row for row in stops.ids if row < table.rows]
        yield _fault(f"{text}: {_NEVER_STOPS}", stops, [*valid, *ids] if ids else [], ids)


def _start_faults(table: Table, stated: Stated) -> Iterator[Disagreement]:
    settings = [stated.get((kind, "bos")) for kind in ("tokenizer", "config", "generation")]
    valid = [each for each in settings if each and max(each.ids) < table.rows]
    for other in valid[1:]:
        first = valid[0]
        if not set(first.ids) & set(other.ids):
            text = (
                f"{first.key} in {first.file} gives {_names(table, first.ids)}, but {other.key} "
                f"in {other.file} gives {_names(table, other.ids)}"
            )
            yield _fault(text, other, list(first.ids), (*first.ids, *other.ids))


def _fault(
    text: str, setting: TokenSetting, expected: list[int], ids: tuple[int, ...]
) -> Disagreement:
    def as_in_json(values: list[int]) -> int | list[int] | None:
        return values[0] if len(values) == 1 else values or None

    value = as_in_json(list(setting.ids))
    return Disagreement(text, setting.file, setting.key, value, as_in_json(expected), ids)


def _ids(ids: tuple[int, ...]) -> str:
    return f"ID {listed(ids)}" if len(ids) == 1 else f"IDs {listed(ids)}"


def _names(table: Table, ids: tuple[int, ...]) -> str:
    tokens = zip(ids, table.vocab.tokens.at(ids), strict=True)
    return listed([f"ID {row}" + (f" ({quoted(token)})" if token else "") for row, token in tokens])
