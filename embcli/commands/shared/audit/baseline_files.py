"""A model against its baseline: the tensors that it has lost, and the settings that changed."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from embcli.commands.shared.audit.baseline import Comparison
from embcli.commands.shared.audit.findings import Finding, check
from embcli.commands.shared.audit.subject import Subject
from embcli.commands.shared.audit.template import template_ids
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import has_raw_bytes, quoted, visible
from embcli.core.table import Table
from embcli.core.vocab import Vocab
from embcli.core.wording import counted, listed, shape_text
from embcli.formats.text.json_text import parse_json
from embcli.formats.tokenizer.chat_template import ChatTemplate
from embcli.sources.folders import Folder
from embcli.sources.models import layouts, model_config
from embcli.sources.models.model_facts import AuditedModel
from embcli.sources.models.roles import TensorRoles, has_part

_NO_IDS = np.empty(0, np.int64)
_TRIAL_TEXTS = ("Hello World", "", "It's 12345, naïve café (東京)!", " two  spaces\nand a line")
_TRIAL_WORDS = 100


def why_tensors_cannot_be_compared(comparison: Comparison) -> str | None:
    if not (comparison.new.is_whole and comparison.old.is_whole):
        return "one is a single table"
    new, old = _contents(comparison.new), _contents(comparison.old)
    if new.config.get("quantization_config") != old.config.get("quantization_config"):
        return "they are quantised differently"
    by_torch = {"safetensors", "torch"}
    if new.format != old.format and not {new.format, old.format} <= by_torch:
        return "they are in different formats"
    if new.config.get("model_type") != old.config.get("model_type"):
        return "they are different kinds of model"
    return None


@check(
    "missing-tensors",
    "error",
    "A loader gives a missing tensor random values. Save the whole model again, unwrapped.",
    scope="baseline",
    ids_are_rows=False,
)
def missing_tensors(comparison: Comparison) -> Iterator[Finding]:
    if why_tensors_cannot_be_compared(comparison):
        return
    new, old = _contents(comparison.new), _contents(comparison.old)
    partners, theirs, ours = _partners(old, new), TensorRoles(old), TensorRoles(new)
    rows = comparison.old.tables[0].table.rows
    tables = {each.table.origin.tensor for each in comparison.old.tables}
    missing, reshaped = [], []
    for name in _needed(comparison):
        if name not in partners:
            missing.append(name)
        elif name not in tables and (why := _reshaping(theirs, ours, name, partners[name], rows)):
            reshaped.append((name, why))
    # A configuration that now asks for fewer layers is reported as a changed setting.
    if fewer := [
        value for key, value in _changed_keys(old.config, new.config) if _counts_layers(key, value)
    ]:
        layers = min(value[1] for value in fewer)
        missing = [name for name in missing if _layer_of(name) < layers]
    # Layers after the last one predict further tokens, and transformers does not keep them.
    if model_config.setting(old.config, "num_nextn_predict_layers", int):
        layers = model_config.setting(old.config, "num_hidden_layers", int) or 0
        missing = [name for name in missing if _layer_of(name) < layers]
    faults = [f"{visible(name)} {why}" for name, why in reshaped[:1]]
    if missing:
        tensors = counted(len(missing), "tensor")
        faults.insert(
            0, f"it lacks {tensors} of the baseline: {listed([*map(visible, missing)], 3)}"
        )
    if faults:
        details = {"missing": missing, "reshaped": [name for name, _ in reshaped]}
        yield Finding(_NO_IDS, "; ".join(faults), details, len(missing) + len(reshaped))


def _contents(model: AuditedModel) -> Contents:
    return model.tables[0].table.contents


def _partners(old: Contents, new: Contents) -> dict[str, str]:
    """The new name of each old tensor. transformers adds or strips one prefix, such as `bert.`."""

    def usual(name: str) -> str:
        for pattern, replacement in layouts.RENAMED_ON_LOAD:
            name = re.sub(pattern, replacement, name)
        return name

    def prefixes(contents: Contents) -> list[str]:
        firsts = dict.fromkeys(name.partition(".")[0] for name in contents.tensors)
        is_loaded_by_name = "model_type" in contents.config
        wrappers = layouts.WRAPPER_PREFIXES if is_loaded_by_name else ()
        return ["", *(f"{first}." for first in list(firsts)[:16] if first not in wrappers)]

    olds, news = ({usual(name): name for name in each.tensors} for each in (old, new))

    def matched(dropped: str, added: str) -> dict[str, str]:
        found = (
            (name, news.get(key) or news.get(added + key.removeprefix(dropped)))
            for key, name in olds.items()
        )
        return {name: partner for name, partner in found if partner}

    ways = [*((each, "") for each in prefixes(old)), *(("", each) for each in prefixes(new))]
    return max((matched(*way) for way in ways), key=len)


def _needed(comparison: Comparison) -> Iterator[str]:
    """The baseline's tensors, less those that a sound model made from it may lack."""
    old, new = _contents(comparison.old), _contents(comparison.new)
    task = model_config.architecture(new.config) or ""
    is_another_task = task != (model_config.architecture(old.config) or "")
    roles = {each.table.origin.tensor: each.table.origin.role for each in comparison.old.tables}
    has_bias = bool(comparison.new.with_role("bias"))
    # A model with a task's head keeps the rest under one prefix, which is that of its token table.
    body = f"{str(comparison.old.tables[0].table.origin.tensor).partition('.')[0]}."
    is_prefixed = 2 * sum(name.startswith(body) for name in old.tensors) > len(old.tensors)
    for name in old.tensors:
        # Tied copies are saved by some versions and not by others. The audit judges the rest.
        is_tied = name in comparison.old.copies or (roles.get(name) == "bias" and has_bias)
        if is_tied or roles.get(name) == "token":
            continue
        if roles.get(name) == "head" and (comparison.new.has_tied_head or is_another_task):
            continue
        if has_part(name, layouts.OPTIMISER_STATE) or re.search(
            rf"(?:^|\.)(?:{layouts.IGNORED_ON_LOAD})$", name
        ):
            continue
        if has_part(name, layouts.PRETRAINING_ONLY) and (
            is_another_task or not task.endswith(layouts.POOLING_ENDINGS)
        ):
            continue
        if is_another_task and is_prefixed and not name.startswith(body):
            continue
        if is_another_task and not _has_module(new, name.removeprefix(body if is_prefixed else "")):
            continue
        yield name


def _has_module(contents: Contents, name: str) -> bool:
    """False only for a task's head or for half of an encoder-decoder, which go whole."""
    module = name.partition(".")[0]
    if not re.fullmatch(layouts.TASK_MODULES, module):
        return True
    return any(module in each.split(".")[:2] for each in contents.tensors)


def _reshaping(
    theirs: TensorRoles, ours: TensorRoles, name: str, new_name: str, rows: int
) -> str | None:
    """How a tensor's shape changed, other than with the number of tokens or of labels."""
    before, after = theirs.tensor(name), ours.tensor(new_name)
    if (
        before is None
        or after is None
        or before.shape == after.shape
        or has_part(name, layouts.TASK_HEADS)
    ):
        return None
    sizes = zip(before.shape, after.shape, strict=False)
    if len(before.shape) == len(after.shape) and all(was in (now, rows) for was, now in sizes):
        return None
    # The configuration may say that it has grown, as a longer context makes some tables do.
    if any(
        was in before.shape
        for _, (was, _) in _changed_keys(theirs.contents.config, ours.contents.config)
    ):
        return None
    return f"is {shape_text(after.shape)}, and was {shape_text(before.shape)}"


def _counts_layers(key: str, values: tuple[Any, ...]) -> bool:
    return bool(re.search(layouts.LAYER_COUNT_KEYS, key)) and all(type(x) is int for x in values)


def _layer_of(name: str) -> int:
    return int(found[1]) if (found := re.search(r"\.(\d{1,9})\.", name)) else -1


class Change(NamedTuple):
    """A setting that differs from the baseline's."""

    message: str
    file: str
    key: str
    value: Any
    baseline: Any


@check(
    "settings-changed",
    "warning",
    "The weights were trained with the baseline's settings. Restore those, unless the model has "
    "been trained with the new ones.",
    scope="baseline",
    ids_are_rows=False,
)
def settings_changed(comparison: Comparison) -> Iterator[Finding]:
    if not (comparison.new.is_whole and comparison.old.is_whole):
        return
    new, old = comparison.new.tables[0].table, comparison.old.tables[0].table
    changes = [*_split_changes(old.vocab, comparison.subjects[0]), *_template_changes(comparison)]
    if new.contents.config.get("model_type") == old.contents.config.get("model_type"):
        changes += _config_changes("config.json", old.contents.config, new.contents.config)
    if (theirs := old.contents.folder) and (ours := new.contents.folder):
        for file in layouts.PIPELINE_FILES:
            changes += _config_changes(file, theirs.read_settings(file), ours.read_settings(file))
        changes += _pooling_changes(theirs, ours)
    if changes:
        # A distilled or pruned model is whole, though it has another number of layers.
        depths = _depths(new.contents)
        is_by_design = all(_counts_layers(x.key, (x.value,)) and x.value in depths for x in changes)
        message = "; ".join(each.message for each in changes)
        yield Finding(_NO_IDS, message, {"changes": changes}, len(changes), is_by_design)


def _depths(contents: Contents) -> set[int]:
    """The number of layers in each stack."""
    stacks: dict[str, set[int]] = {}
    for name in contents.tensors:
        stacks.setdefault(re.split(r"\.\d", name)[0], set()).add(_layer_of(name))
    return {len(layers) for layers in stacks.values() if -1 not in layers}


def _split_changes(old: Vocab, subject: Subject) -> Iterator[Change]:
    """Files spell one tokenizer in many ways, so this runs both instead of comparing settings."""
    new, trial = subject.table.vocab, subject.tokenizer
    if not (old.tokenizer and new.tokenizer):
        return
    ids = range(0, len(new), 1 + len(new) // _TRIAL_WORDS)
    texts = (
        new.readable(token or "", row) for row, token in zip(ids, new.tokens.at(ids), strict=True)
    )
    words = [text.strip(" #") for text in texts if not has_raw_bytes(text)]
    trials = [*_TRIAL_TEXTS, *words, *(f"{word.title()} {word}" for word in words)]
    try:
        ours = trial.runner if trial and trial.runs else new.tokenizer  # That one is loaded.
        splits = [each.encode(trials, True) for each in (old.tokenizer, ours)]
    except EmbcliError:  # The audit says that it is broken, or that it cannot be run.
        return
    for text, old_ids, new_ids in zip(trials, *splits, strict=True):
        before, after = old.tokens.at(old_ids), new.tokens.at(new_ids)
        # Text may split otherwise because one of its tokens was added or trimmed.
        if before != after and _has_all(new, before) and _has_all(old, after):
            now, was = (visible(" ".join(map(str, each))) or "nothing" for each in (after, before))
            message = f"the tokenizer splits {quoted(text)} as {now}, and the baseline's as {was}"
            yield Change(message, "the tokenizer", text, after, before)
            return


def _has_all(vocab: Vocab, tokens: list[str | None]) -> bool:
    return all(vocab.tokens.find([token or "" for token in tokens]))


def _template_changes(comparison: Comparison) -> Iterator[Change]:
    """A fine-tune may bring a new template, but one that drops the old markers needs new ones."""
    old, new = comparison.old.chat_template, comparison.new.chat_template
    old_table, new_table = comparison.old.tables[0].table, comparison.new.tables[0].table
    if old is None or not len(new_table.vocab):
        return
    if new is None:
        yield Change("the chat template is gone", old.file, "chat_template", None, old.text)
        return
    before, after = _markers(old_table, old), _markers(new_table, new)
    if before and not before & after and _has_all(old_table.vocab, [*after]):
        lost = listed([*map(quoted, sorted(before))], 3, "or")
        message = f"the chat template no longer writes {lost}"
        yield Change(message, new.file, "chat_template", new.text, old.text)


def _markers(table: Table, template: ChatTemplate) -> set[str]:
    return {
        token for token in table.vocab.tokens.at(sorted(template_ids(table, template))) if token
    }


def _leaves(settings: Mapping[str, Any], section: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its path. Versions differ in where they keep the rotary settings."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, section if key.startswith("rope_") else f"{section}{key}.")
        elif value is not None:
            yield f"{section}{key}", value


def _changed_keys(
    old: Mapping[str, Any], new: Mapping[str, Any]
) -> list[tuple[str, tuple[Any, Any]]]:
    """Only keys that both state: a version of a library may leave a default out."""
    before, after = dict(_leaves(old)), dict(_leaves(new))
    shared = (key for key in before if key in after and before[key] != after[key])
    return [(key, (before[key], after[key])) for key in shared]


def _config_changes(file: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Change]:
    for key, (was, now) in _changed_keys(old, new):
        if key == "max_seq_length" and type(was) is type(now) is int and now > was:
            continue  # A text that fitted before gives the same vector.
        if re.search(rf"(?:^|\.)(?:{layouts.BEHAVIOUR_KEYS})$", key) or _counts_layers(
            key, (was, now)
        ):
            yield _change(file, key, now, was)
    before, after = (each.get("id2label") for each in (old, new))
    if isinstance(before, dict) and isinstance(after, dict):
        was, now = ([str(each[key]) for key in sorted(each, key=str)] for each in (before, after))
        if was != now and sorted(was) == sorted(now):
            yield Change(
                f"id2label in {file} has the baseline's labels in another order",
                file,
                "id2label",
                after,
                before,
            )


def _change(file: str, key: str, now: Any, was: Any) -> Change:
    new, old = (
        visible(json.dumps(each, ensure_ascii=False, default=str)[:100]) for each in (now, was)
    )
    return Change(f"{visible(key)} in {file} is {new}, and was {old}", file, key, now, was)


def _pooling_changes(old: Folder, new: Folder) -> Iterator[Change]:
    before, after = _sentence_modules(old), _sentence_modules(new)
    # With no list of modules, sentence-transformers takes the mean, which points the same way.
    is_like_default = not after and set(before) <= {"Transformer", "mean pooling", "Normalize"}
    if before and before != after and not is_like_default:
        yield _change("modules.json", "the pipeline", after, before)


def _sentence_modules(folder: Folder) -> list[str]:
    """The steps by which sentence-transformers makes a vector, such as "mean pooling"."""
    modules = parse_json(folder.read_small("modules.json") or b"[]", folder.path_of("modules.json"))
    steps = []
    for module in modules if isinstance(modules, list) else ():
        kind = str(module.get("type") if isinstance(module, dict) else module).rpartition(".")[2]
        if kind == "Pooling" and isinstance(module, dict):
            settings = folder.read_settings(f"{module.get('path')}/config.json")
            flags = [key for key, on in settings.items() if "pooling_mode_" in key and on is True]
            modes = settings.get("pooling_mode") or sorted(flags) or "unknown"
            text = "+".join(map(str, modes)) if isinstance(modes, list) else str(modes)
            kind = re.sub("pooling_mode_|_tokens?", "", text) + " pooling"
        steps.append(kind)
    return steps
