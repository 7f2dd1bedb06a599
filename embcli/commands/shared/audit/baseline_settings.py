"""The settings in which a model differs from its baseline, where that changes what it computes."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from embcli.commands.shared.audit.baseline import Comparison
from embcli.commands.shared.audit.findings import NO_IDS, Finding, check
from embcli.commands.shared.audit.template import template_ids
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import has_raw_bytes, quoted, visible
from embcli.core.table import Table
from embcli.core.vocab import Vocab
from embcli.core.wording import listed
from embcli.formats.text.json_text import parse_json
from embcli.formats.tokenizer.chat_template import ChatTemplate
from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer
from embcli.sources.folders import Folder
from embcli.sources.models import layouts
from embcli.sources.models.model_tokenizer import ModelTokenizer
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE

_TRIAL_TEXTS = ("Hello World", "", "It's 12345, naïve café (東京)!", " two  spaces\nand a line")
_TRIAL_WORDS = 100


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
    changes = [*_lost_files(comparison), *_split_changes(comparison)]
    changes += _template_changes(comparison)
    if new.contents.config.get("model_type") == old.contents.config.get("model_type"):
        changes += _config_changes("config.json", old.contents.config, new.contents.config)
        changes += _position_changes(comparison)
    elif (task := old.contents.config.get("architectures")) and task == new.contents.config.get(
        "architectures"
    ):
        kinds = (each.contents.config.get("model_type") for each in (new, old))
        changes.append(_change("config.json", "model_type", *kinds))
    if (theirs := old.contents.folder) and (ours := new.contents.folder):
        for file in layouts.PIPELINE_FILES:
            changes += _config_changes(file, _settings(theirs, file), _settings(ours, file))
        changes += _pooling_changes(theirs, ours)
    if changes:
        # A distilled model has another number of layers, and has been trained with them.
        depths = _depths(new.contents)
        is_by_design = all(counts_layers(x.key, (x.value,)) and x.value in depths for x in changes)
        is_by_design = is_by_design and all(
            2 * len(pair.unchanged) < len(pair.ids[0]) for pair in comparison.stored_pairs[:1]
        )
        message = "; ".join(each.message for each in changes)
        yield Finding(NO_IDS, message, {"changes": changes}, len(changes), is_by_design)


def _lost_files(comparison: Comparison) -> Iterator[Change]:
    new, old = comparison.new.tables[0].table, comparison.old.tables[0].table
    if not new.contents.folder or "model_type" not in old.contents.config:
        return
    if new.vocab.tokenizer and not new.contents.config and new.contents.folder.has(SETTINGS_FILE):
        yield Change(
            "config.json is gone",
            "config.json",
            "model_type",
            None,
            old.contents.config["model_type"],
        )
    has_words = len(new.vocab) or comparison.new.unreadable_tokenizer
    if old.vocab.tokenizer and "model_type" in new.contents.config and not has_words:
        yield Change("the tokenizer is gone", "the tokenizer", "tokens", None, len(old.vocab))


def _settings(folder: Folder, file: str) -> Mapping[str, Any]:
    """Newer sentence models keep their longest input with the tokenizer."""
    settings = folder.read_settings(file)
    if file == "sentence_bert_config.json" and settings and not settings.get("max_seq_length"):
        longest = folder.read_settings(SETTINGS_FILE).get("model_max_length")
        return {**settings, "max_seq_length": longest}
    return settings


def _position_changes(comparison: Comparison) -> Iterator[Change]:
    """A model does not load if its number of positions changed and their table did not."""
    old, new = (each.tables[0].table.contents.config for each in (comparison.old, comparison.new))
    pairs = [pair for pair in comparison.stored_pairs if pair.new.origin.role == "position"]
    for key, (was, now) in changed_keys(old, new):
        is_size = key in layouts.POSITION_KEYS and key != "n_ctx"
        if is_size and any(pair.new.rows == pair.old.rows == was for pair in pairs):
            yield _change("config.json", key, now, was)


def _depths(contents: Contents) -> set[int]:
    """The number of layers in each stack."""
    stacks: dict[str, set[int]] = {}
    for name in contents.tensors:
        stacks.setdefault(re.split(r"\.\d", name)[0], set()).add(layer_of(name))
    return {len(layers) for layers in stacks.values() if -1 not in layers}


def _split_changes(comparison: Comparison) -> Iterator[Change]:
    """Files spell one tokenizer in many ways, so this runs both instead of comparing settings."""
    old, subject = comparison.old.tables[0].table.vocab, comparison.subjects[0]
    new, trial = subject.table.vocab, subject.tokenizer
    if not (old.tokenizer and new.tokenizer):
        return
    ids = [*range(0, len(new), 1 + len(new) // _TRIAL_WORDS)]
    # A few lost merges are too few for `unreachable-tokens`, but the baseline can tell.
    ids += trial.unreachable[-10 * _TRIAL_WORDS :].tolist() if trial and trial.runs else []
    texts = (
        new.readable(token or "", row) for row, token in zip(ids, new.tokens.at(ids), strict=True)
    )
    words = [text.strip(" #") for text in texts if not has_raw_bytes(text)]
    trials = [*_TRIAL_TEXTS, *words, *(f"{word.title()} {word}" for word in words)]
    try:
        ours = trial.runner if trial and trial.runs else new.tokenizer  # That one is loaded.
        splits = [each.encode(trials, True) for each in (old.tokenizer, ours)]
    except EmbcliError:  # The report says that they were not compared.
        return
    comparison.has_compared_splits = True
    for text, old_ids, new_ids in zip(trials, *splits, strict=True):
        before, after = old.tokens.at(old_ids), new.tokens.at(new_ids)
        # Text may split otherwise because one of its tokens was added or trimmed.
        if before != after and _has_all(new, before) and _has_all(old, after):
            now, was = (visible(" ".join(map(str, each))) or "nothing" for each in (after, before))
            message = f"the tokenizer splits {quoted(text)} as {now}, and the baseline's as {was}"
            yield Change(message, "the tokenizer", text, after, before)
            return
    if isinstance(old.tokenizer, ModelTokenizer) and trial and trial.runs:
        tokens = [token or "" for token in old.tokens.at(splits[0][0])]
        yield from _decoder_changes(old.tokenizer, trial.runner, tokens)


def _decoder_changes(
    old: ModelTokenizer, new: JsonTokenizer, tokens: list[str]
) -> Iterator[Change]:
    texts = [each.decode_tokens(tokens) or " ".join(tokens) for each in (old, new)]
    if texts[0].split() != texts[1].split():
        was, now = map(quoted, texts)
        message = f"the tokenizer decodes as {now} what the baseline's decodes as {was}"
        yield Change(message, "the tokenizer", "decoder", texts[1], texts[0])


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
        if isinstance(value, dict) and str(key).startswith("rope_"):
            kind = layouts.OLDER_ROPE_TYPES.get(str(value.get("type")), value.get("type"))
            renamed = {"rope_type": kind, "rope_factor": value.get("factor")}
            yield from _leaves(renamed | value, section)
        elif isinstance(value, dict):
            yield from _leaves(value, f"{section}{key}.")
        elif value is not None:
            yield f"{section}{key}", value


def changed_keys(
    old: Mapping[str, Any], new: Mapping[str, Any]
) -> list[tuple[str, tuple[Any, Any]]]:
    """Only keys that both state: a version of a library may leave a default out."""
    before, after = dict(_leaves(old)), dict(_leaves(new))
    shared = (key for key in before if key in after and before[key] != after[key])
    return [(key, (before[key], after[key])) for key in shared]


def _config_changes(file: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Change]:
    for key, (was, now) in changed_keys(old, new):
        if key == "max_seq_length" and type(was) is type(now) is int and now > was:
            continue  # A text that fitted before gives the same vector.
        if re.search(rf"(?:^|\.)(?:{layouts.BEHAVIOUR_KEYS})$", key) or counts_layers(
            key, (was, now)
        ):
            yield _change(file, key, now, was)
    stated = [dict(_leaves(each)) for each in (old, new)]
    for key, usual in layouts.USUAL_SETTINGS.items():
        # A version may keep it in a section, or have given it no name yet.
        is_anywhere = [any(name.endswith(key) for name in each) for each in stated]
        was, now = (each.get(key, usual) for each in stated)
        if was != now and not all(is_anywhere) and (key != "rope_theta" or is_anywhere[0]):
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


def counts_layers(key: str, values: tuple[Any, ...]) -> bool:
    return bool(re.search(layouts.LAYER_COUNT_KEYS, key)) and all(type(x) is int for x in values)


def layer_of(name: str) -> int:
    return int(found[1]) if (found := re.search(r"\.(\d{1,9})\.", name)) else -1
