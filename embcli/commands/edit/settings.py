"""The files of settings: where they hold token IDs, token names and the vocabulary's size."""

import copy
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from embcli.commands.edit.chat_templates import rename_in_template
from embcli.commands.edit.model_files import names_to_copy
from embcli.commands.edit.plan import Plan
from embcli.core.vocab import Vocab
from embcli.sources.folders import Folder
from embcli.sources.models import layouts, model_config
from embcli.sources.models.model import CONFIG
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE

Section = dict[str, Any]

GENERATION, SPECIAL_TOKENS = "generation_config.json", "special_tokens_map.json"
FILES = (
    *(CONFIG, GENERATION, SETTINGS_FILE, SPECIAL_TOKENS, "chat_template.json"),
    *("preprocessor_config.json", "processor_config.json"),
)
# Keys that hold an ID, or lists or maps of IDs. A trim keeps those rows.
_ID_KEYS = (
    r"\w*token_(?:ids?|index)|(?:pad|bos|eos|unk|mask|sep|cls)_(?:id|index)|padding_idx"
    r"|\w+_(?:start|end|patch)_id|(?:lang|task)_to_id|vocabulary_map|force_words_ids"
    r"|(?:im|image|point|seg)_\w+_id"
)
_POSITION_AND_ID_KEYS = ("forced_decoder_ids",)
# Lists of what generation avoids or favours. An entry goes when a trim removes its token.
_OPTIONAL_ID_KEYS = ("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias")
_TOKEN_NAME_KEYS = r".*token(?!izer).*|(?:lang|task)_to_id|vocabulary_map|stop_strings"
_SIZE_KEYS = ("vocab_size", "src_vocab_size", "tgt_vocab_size", "decoder_vocab_size", "n_vocab")
_OTHER_SIZE_KEYS = r"(?!type_).*vocab_size.*|n_words"


class ModelSettings:
    def __init__(self, folder: Folder | None, sizes: Collection[int]) -> None:
        self.folder, self._sizes = folder, sizes

    @cached_property
    def files(self) -> dict[str, Section]:
        folder = self.folder
        return {name: folder.read_settings(name) for name in FILES if folder and folder.has(name)}

    @cached_property
    def template_files(self) -> dict[str, str]:
        """The chat templates that have a file of their own."""
        folder = self.folder
        names = (
            [name for name in names_to_copy(folder) if name.endswith(".jinja")] if folder else []
        )
        texts = {name: folder.read_small(name) or b"" for name in names if folder}
        return {name: text.decode(errors="surrogateescape") for name, text in texts.items()}

    def templates(self) -> list[str]:
        inside = _leaves([settings.get("chat_template") for settings in self.files.values()])
        return [*self.template_files.values(), *(text for text in inside if isinstance(text, str))]

    def sections(self, settings: Section) -> Iterator[tuple[tuple[str, ...], Section]]:
        """Each section with its path, except those that describe another vocabulary."""
        ours = list(model_config.text_sections(settings))
        waiting: list[tuple[tuple[str, ...], Section]] = [((), settings)]
        while waiting:
            path, section = waiting.pop()
            size = section.get("vocab_size")
            if type(size) is not int or size in self._sizes or any(s is section for s in ours):
                yield path, section
                waiting += [((*path, k), v) for k, v in section.items() if isinstance(v, dict)]

    def named_ids(self) -> set[int]:
        """The IDs that the model or its generation depends on."""
        found: set[int] = set()

        def collect(token_id: int) -> int:
            found.add(token_id)
            return token_id

        for settings in self.files.values():
            for _, section in self.sections(settings):
                for key, value in section.items():
                    _map_required_ids(key, value, collect)
        return found

    def edited(self, plan: Plan, vocab: Vocab) -> dict[str, Section]:
        """Every file's new contents, but for the tokenizer's own lists of added tokens."""
        files = copy.deepcopy(self.files)
        for change in plan.setting_changes:
            section = files[change.file]
            for key in change.path[:-1]:
                section = section[key]
            section[change.path[-1]] = change.value
        for settings in files.values():
            for _, section in list(self.sections(settings)):
                for key in section:
                    section[key] = _renamed(key, _renumbered(key, section[key], plan), plan.renames)
        if plan.sets_sizes and CONFIG in files:
            self._set_sizes(files[CONFIG], plan)
        if plan.changes_tokens and CONFIG in files:
            old_ids = {"eos_token_id": vocab.end_id, "bos_token_id": self._start_id(vocab)}
            for key, old_id in old_ids.items():
                if old_id is not None and (new_id := plan.new_id(old_id)) is not None:
                    _state_id(files[CONFIG], key, old_id, new_id)
        return files

    def _start_id(self, vocab: Vocab) -> int | None:
        for name in (SETTINGS_FILE, SPECIAL_TOKENS):
            token = self.files.get(name, {}).get("bos_token")
            token = token.get("content") if isinstance(token, dict) else token
            if isinstance(token, str):
                return next(iter(vocab.tokens.find([token])[0]), None)
        return None

    def _set_sizes(self, config: Section, plan: Plan) -> None:
        is_stated = False
        for _, section in list(self.sections(config)):
            for key, value in section.items():
                is_size = value == plan.old_rows and re.fullmatch(_OTHER_SIZE_KEYS, key)
                if type(value) is int and (key in _SIZE_KEYS or is_size):
                    section[key] = plan.rows
                    is_stated = True
        # A file may leave out the size if it is the class's default. The new size must be stated.
        for section in _text_model_sections(config):
            if plan.rows != plan.old_rows and (section is not config or not is_stated):
                section.setdefault("vocab_size", plan.rows)


def _text_model_sections(config: Section) -> list[Any]:
    """The innermost section, and the `text_config_dict` that overrides it in older saves."""
    sections = [next(model_config.text_sections(config)), config.get("text_config_dict")]
    return [section for section in sections if isinstance(section, dict)]


def _state_id(config: Section, key: str, old_id: int, new_id: int) -> None:
    """Write down an ID where the model would use its class's default, or the highest ID."""
    pools = key == "eos_token_id" and re.fullmatch(
        layouts.POOLS_AT_END_TOKEN, str(config.get("model_type"))
    )
    is_stated = any(key in section for section in model_config.text_sections(config))
    if pools or (new_id != old_id and not is_stated):
        for section in _text_model_sections(config):
            section[key] = new_id


def _renamed(key: str, value: Any, renames: Mapping[str, str]) -> Any:
    if renames and key == "chat_template":
        return _map_strings(value, lambda text: rename_in_template(text, renames))
    if renames and re.fullmatch(_TOKEN_NAME_KEYS, key):
        if isinstance(value, dict) and "token" not in key:
            return {renames.get(token, token): each for token, each in value.items()}
        return _map_strings(value, lambda text: renames.get(text, text))
    return value


def _renumbered(key: str, value: Any, plan: Plan) -> Any:
    if plan.kept is None:
        return value
    new_id = plan.renumbered

    def survives(entry: Any) -> bool:
        return None not in map(plan.new_id, _ids_in(entry))

    if key in _OPTIONAL_ID_KEYS and isinstance(value, list):
        if key == "sequence_bias":
            return [[_map_ids(ids, new_id), bias] for ids, bias in value if survives(ids)] or None
        remaining = [_map_ids(entry, new_id) for entry in value if survives(entry)]
        return remaining or (None if key == "bad_words_ids" else [])
    return _map_required_ids(key, value, new_id)


def _map_required_ids(key: str, value: Any, change: Callable[[int], int]) -> Any:
    if key in _POSITION_AND_ID_KEYS and isinstance(value, list):
        return [[*pair[:1], *_map_ids(pair[1:], change)] for pair in value]
    return _map_ids(value, change) if re.fullmatch(_ID_KEYS, key) else value


def _ids_in(value: Any) -> list[int]:
    return [each for each in _leaves(value) if type(each) is int and each >= 0]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value


def _map_ids(value: Any, change: Callable[[int], int]) -> Any:
    return _map(value, lambda each: change(each) if type(each) is int and each >= 0 else each)


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    return _map(value, lambda each: change(each) if isinstance(each, str) else each)


def _map(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map(each, change) for key, each in value.items()}
    return [_map(each, change) for each in value] if isinstance(value, list) else change(value)
