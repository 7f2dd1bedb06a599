"""A model's files of settings, and how they follow an edit.

Every JSON object, template and small configuration file that is copied counts, whatever its name.
"""

import copy
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from embcli.commands.edit import setting_texts
from embcli.commands.edit.model_files import ID_MAP, OTHER_TOKENIZER_FILES, holds_tensors
from embcli.commands.edit.plan import Plan, SettingChange
from embcli.commands.edit.setting_ids import IdChanger, IdUse, ids_in, numbers_in_text
from embcli.commands.edit.setting_texts import Path, Renamer
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, to_bytes, valid_unicode, visible
from embcli.core.messages import option
from embcli.sources.folders import Folder
from embcli.sources.models import layouts, model_config, vocab_files
from embcli.sources.models.model import CONFIG
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE

Section = dict[str, Any]

GENERATION, SPECIAL_TOKENS = "generation_config.json", "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
# transformers cannot load a model if one of these is damaged.
_LOADED = (
    *(CONFIG, GENERATION, SETTINGS_FILE, SPECIAL_TOKENS, "chat_template.json"),
    *("preprocessor_config.json", "processor_config.json"),
)
_TEMPLATES = r".*\.(?:jinja2?|j2)"
_PROMPT_FILES = r"(?i:.*(?:prompt|template)\.txt)"
_OTHER_TEXT = r".*\.(?:json|ya?ml|toml|cfg|ini|tmpl)|(?:.*/)?(?:Modelfile|template|params|system)"
# Forms of the tokenizer, and records of the past.
_NO_SETTINGS = rf"{OTHER_TOKENIZER_FILES}|.*\.index(?:\.\w+)?\.json|.*(?:_state|results)\.json"
# Past these, a file is taken for data.
_LARGEST_BYTES, _LARGEST_TEXT_BYTES, _MOST_PROMPTS = 8 << 20, 64 << 10, 500
_MEDIA_KEYS = r"(?:image|video|audio|vision|[be]o[ia])_"
_SIZE_KEYS = ("vocab_size", "src_vocab_size", "tgt_vocab_size", "decoder_vocab_size", "n_vocab")
_OTHER_SIZE_KEYS = r"(?!type_).*vocab_size.*|n_words|n_vocab"


class ModelSettings:
    """`sizes` are the numbers that stand for the vocabulary's size in this model.

    `names` are the files that go along with it.
    """

    def __init__(self, folder: Folder | None, sizes: Collection[int], names: list[str]) -> None:
        self.folder, self._sizes, self._names = folder, sizes, names

    @cached_property
    def files(self) -> dict[str, Section]:
        """The JSON objects, by file name."""
        if not (folder := self.folder):
            return {}
        files = {name: folder.read_settings(name) for name in _LOADED if folder.has(name)}
        for name in self._other_names:
            if name.endswith(".json"):
                with suppress(EmbcliError):  # Then it is one of `text_files`.
                    files[name] = folder.read_settings(name)
        return files

    @cached_property
    def text_files(self) -> dict[str, str]:
        """Templates, YAML and the like. Their names follow a rename, but their IDs cannot move."""
        names = [name for name in self._other_names if name not in self.files]
        texts = {name: self.folder.read_small(name) or b"" for name in names if self.folder}
        return {
            name: text.decode(errors="surrogateescape")
            for name, text in texts.items()
            if re.fullmatch(_TEMPLATES, name) or not _is_data(name, text)
        }

    @cached_property
    def _other_names(self) -> list[str]:
        if not (folder := self.folder):
            return []
        names = self._names
        # A subfolder with a tokenizer or weights of its own has settings of its own.
        paths = (name.rpartition("/") for name in names)
        apart = tuple(
            f"{at}/"
            for at, _, file in paths
            if at and (file in vocab_files.NAMES or holds_tensors(file))
        )
        return [
            name
            for name in names
            if re.fullmatch(f"{_TEMPLATES}|{_PROMPT_FILES}|{_OTHER_TEXT}", name)
            and not name.startswith(apart)
            if name not in (*_LOADED, *vocab_files.NAMES, ADDED_TOKENS, ID_MAP)
            if not re.fullmatch(_NO_SETTINGS, name) and folder.can_read(name)
            if folder.open_whole(name).size <= _LARGEST_BYTES
        ]

    def sections(self, settings: Section) -> Iterator[tuple[Path, Section]]:
        """Each section with its path, except those that describe another vocabulary."""
        waiting: list[tuple[Path, Section]] = [((), settings)]
        while waiting:
            path, section = waiting.pop()
            if self._is_ours(settings, section):
                yield path, section
                for key, value in section.items():
                    inner = value if isinstance(value, list) else [value]
                    waiting += [((*path, key), each) for each in inner if isinstance(each, dict)]

    def _is_ours(self, settings: Section, section: Section) -> bool:
        size = section.get("vocab_size")
        if type(size) is not int or size in self._sizes:
            return True
        # The model's own configuration may have a wrong size. Another file is another model's.
        is_loaded = any(settings is self.files.get(name) for name in _LOADED)
        is_other_file = not is_loaded and any(settings is each for each in self.files.values())
        return not is_other_file and any(s is section for s in model_config.text_sections(settings))

    def ids(self, vocabulary: Vocabulary) -> Iterator[tuple[str, IdUse]]:
        """Every number that is or may be a token's ID, with its file."""
        texts = (each for each in self.text_files.items() if not re.fullmatch(_TEMPLATES, each[0]))
        files = self.files | {name: numbers_in_text(text) for name, text in texts}
        for name, settings in files.items():
            uses = ids_in(settings, vocabulary, partial(self._is_ours, settings))
            yield from ((name, use) for use in uses)

    def prompts(self) -> list[str]:
        """Text that goes before or after the user's, such as T5's "summarize: "."""
        prompts = []
        for settings in self.files.values():
            found = {
                text: None
                for path, text in setting_texts.strings_in(settings, with_keys=False)
                if setting_texts.is_prompt(path, text) and not setting_texts.is_template(path, text)
            }
            prompts += list(found) if len(found) <= _MOST_PROMPTS else []
        return prompts

    def named_ids(self, vocabulary: Vocabulary) -> Iterator[int]:
        """The tokens that a setting gives by name, as in "query_marker": "[unused0]"."""
        for settings in self.files.values():
            texts = {text for _, text in setting_texts.strings_in(settings, with_keys=False)}
            ids = {vocabulary.ids[text] for text in texts if text in vocabulary.ids}
            if len(ids - vocabulary.added.keys()) <= _MOST_PROMPTS:
                yield from ids

    def input_texts(self) -> list[str]:
        """What the templates and the prompts may put in a model's input."""
        texts = [
            text for each in self.templates() for text in setting_texts.texts_in_template(each)
        ]
        texts += [form for text in self.prompts() for form in (text, text.rstrip())]
        return [valid_unicode(text) for text in dict.fromkeys(texts) if text]

    def reserved_range(self, vocabulary: Vocabulary) -> tuple[int, str] | None:
        """An ID after which the model's code gives every ID one meaning, and that meaning."""
        stated = {use.path[-1:]: use.id for _, use in self.ids(vocabulary)}
        for token, key, meaning in layouts.STARTS_A_RANGE:
            if (token_id := stated.get((key,), vocabulary.ids.get(token))) is not None:
                return token_id, meaning
        return None

    def require_no_name_in_code(self, token: str, vocabulary: Vocabulary) -> None:
        """Refuse to rename a token that code knows by its name."""
        folder, where = self.folder, None
        if folder and any("auto_map" in settings for settings in self.files.values()):
            code = (name for name in self._names if name.endswith(".py"))
            spelled = re.compile(b"['\"]%b" % re.escape(to_bytes(token)))
            where = next((n for n in code if spelled.search(folder.read_small(n) or b"")), None)
        # A processor falls back on its class's own name for the token that stands for a picture.
        keys = (
            u.path[-1] for _, u in self.ids(vocabulary) if u.path and u.id == vocabulary.ids[token]
        )
        is_for_media = any(re.match(_MEDIA_KEYS, key) for key in keys)
        strings = setting_texts.strings_in(list(self.files.values()))
        is_named = any(
            text == token and path[-1].endswith("_token") for path, text in strings if path
        )
        if is_for_media and not is_named and any("processor" in name for name in self.files):
            where = "the code of its processor"
        if folder and re.fullmatch(layouts.NAMED_IN_CODE, token):
            where = "the code of its tokenizer"
        if where:
            raise EmbcliError(
                f"{option('rename')}: the model knows {quoted(token)} by that name in "
                f"{visible(where)}, which embcli cannot change",
                "Keep its name.",
            )

    def templates(self) -> list[str]:
        strings = (each for file in self.files.values() for each in setting_texts.strings_in(file))
        inside = [text for path, text in strings if setting_texts.is_template(path, text)]
        return [*self.text_files.values(), *inside]

    def unstated_ids(self, plan: Plan, old: Vocabulary) -> Iterator[SettingChange]:
        """The IDs to write down where the model would use its class's default, or the highest."""
        if not plan.changes_tokens or not (config := self.files.get(CONFIG)):
            return
        pools = re.fullmatch(layouts.POOLS_AT_END_TOKEN, str(config.get("model_type")))
        old_ids = {"eos_token_id": old.vocab.end_id, "bos_token_id": self._start_id(old)}
        for key, old_id in old_ids.items():
            is_stated = any(key in section for section in model_config.text_sections(config))
            if old_id is None or (new_id := plan.new_id(old_id)) is None:
                continue
            if (pools and key == "eos_token_id") or (new_id != old_id and not is_stated):
                for path in self.text_model_paths(config):
                    yield SettingChange(CONFIG, (*path, key), old_id)

    def _start_id(self, old: Vocabulary) -> int | None:
        for name in (SETTINGS_FILE, SPECIAL_TOKENS):
            token = self.files.get(name, {}).get("bos_token")
            token = token.get("content") if isinstance(token, dict) else token
            if isinstance(token, str):
                return old.ids.get(token)
        return None

    def text_model_paths(self, config: Section) -> list[Path]:
        """The innermost section, and the `text_config_dict` that overrides it in older saves."""
        innermost = next(model_config.text_sections(config))
        paths = [path for path, section in self.sections(config) if section is innermost]
        return paths + [("text_config_dict",)] * isinstance(config.get("text_config_dict"), dict)

    def with_changes(self, plan: Plan) -> "ModelSettings":
        """With the values that the plan sets, and still with the old IDs and names."""
        files = copy.deepcopy(self.files)
        for change in plan.setting_changes:
            _section_at(change.path[:-1], files[change.file])[change.path[-1]] = change.value
        return self._holding(files, self.text_files)

    def edited(self, plan: Plan, old: Vocabulary) -> "ModelSettings":
        """As the new model has them, but for what the tokenizer's own files add."""
        changed = self.with_changes(plan)
        files, texts = changed.files, changed.text_files

        def new_id(use: IdUse) -> int | None:
            if use.kind == "optional" and use.id < plan.old_rows:
                return plan.new_id(use.id)
            return use.id if use.kind == "suspected" else plan.renumbered(use.id)

        if plan.kept is not None:
            for name, settings in list(files.items()):
                changer = IdChanger(old, partial(changed._is_ours, settings), new_id)
                files[name] = changer.changed(settings)
        for name in files if plan.sets_sizes else ():
            changed._set_sizes(name, plan)
        for section in model_config.text_sections(files.get(CONFIG, {})):
            if (
                plan.output_rows
                and isinstance(section, dict)
                and layouts.UNPADDED_SIZE_KEY in section
            ):
                section[layouts.UNPADDED_SIZE_KEY] = plan.output_rows
        if plan.renames:
            renamer = Renamer(plan.renames, old.marked_tokens)
            files = {name: renamer.in_settings(each) for name, each in files.items()}
            texts = {name: renamer.in_template(each) for name, each in texts.items()}
        for file, path, value in plan.final_settings:
            _section_at(path[:-1], files.setdefault(file, {}))[path[-1]] = value
        return self._holding(files, texts, plan.rows)

    def _holding(
        self, files: dict[str, Section], texts: dict[str, str], *sizes: int
    ) -> "ModelSettings":
        settings = ModelSettings(None, {*self._sizes, *sizes}, [])
        settings.files, settings.text_files = files, texts
        return settings

    def _set_sizes(self, name: str, plan: Plan) -> None:
        settings, is_stated = self.files[name], False
        paths = self.text_model_paths(settings) if name == CONFIG else []
        for _, section in list(self.sections(settings)):
            for key, value in section.items():
                is_size = value == plan.old_rows and re.fullmatch(_OTHER_SIZE_KEYS, key)
                if type(value) is int and (is_size or (name == CONFIG and key in _SIZE_KEYS)):
                    section[key] = plan.rows
                    is_stated = True
        # A file may leave out the size if it is the class's default. The new size must be stated.
        for path in paths:
            if plan.rows != plan.old_rows and (path or not is_stated):
                _section_at(path, settings).setdefault("vocab_size", plan.rows)


def _is_data(name: str, text: bytes) -> bool:
    has_rows = name.endswith(".json") and re.match(rb"\s*\[(?!\s*\")|\{.*\}\s*\n\{", text)
    return bool(has_rows) or len(text) > _LARGEST_TEXT_BYTES


def _section_at(path: Path, section: Section) -> Section:
    for key in path:
        section = section[key]
    return section
