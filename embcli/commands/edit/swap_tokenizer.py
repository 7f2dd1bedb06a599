"""The tokenizer that a swap brings in, and the files that make it run alike in its new model."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.model_files import OTHER_TOKENIZER_FILES
from embcli.commands.edit.output_file import PlannedFile
from embcli.commands.edit.settings import GENERATION
from embcli.commands.edit.token_roles import ids_at, stated_roles
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.urls import shown_name
from embcli.formats.tokenizer import tokenizer_families as families
from embcli.formats.tokenizer.chat_template import ChatTemplate
from embcli.formats.tokenizer.document import AddedToken, TokenizerDocument
from embcli.sources.models import model_config
from embcli.sources.models.chat_templates import chat_template_in
from embcli.sources.models.roles import TensorRoles
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE, TokenizerSettings, added_token
from embcli.sources.models.vocab_files import MERGES, NAMES, TOKENIZER_JSON
from embcli.sources.schemes import read_contents

MORE_TEMPLATES = "additional_chat_templates"
_TEMPLATE_FILE = "chat_template.jinja"
_OWN_FILES = (*NAMES, MERGES, SETTINGS_FILE, "special_tokens_map.json", "added_tokens.json")
# These settings of a tokenizer describe its model, and so they stay with the model.
_OF_THE_MODEL = ("model_max_length", "padding_side", "truncation_side", "processor_class")
_NO_CLASS = "PreTrainedTokenizerFast"  # It runs a tokenizer.json as it stands.


def is_tokenizer_file(name: str) -> bool:
    pattern = rf"{OTHER_TOKENIZER_FILES}|chat_template\.\w+|{MORE_TEMPLATES}(?:/.*)?"
    return name in _OWN_FILES or re.fullmatch(pattern, name) is not None


@dataclass(frozen=True, eq=False)
class OtherTokenizer:
    contents: Contents
    vocabulary: Vocabulary
    document: TokenizerDocument  # as it runs
    stored: TokenizerDocument
    roles: dict[str, str]
    template: ChatTemplate | None

    @classmethod
    def read(cls, name: str, no_cache: bool) -> "OtherTokenizer":
        path = Path(name)
        if path.name in NAMES and path.is_file() and path.with_name(SETTINGS_FILE).is_file():
            name = str(path.parent)  # The roles and the chat template are in the other files.
        contents = read_contents(name, OpenOptions(no_cache=no_cache), as_vocabulary=True)
        vocab, folder = contents.read_vocab(None), contents.folder
        vocabulary = Vocabulary(vocab, shown_name(name))
        needs_settings = contents.format in ("gguf", "sentencepiece-model", "tiktoken")
        if needs_settings or not len(vocab) or not vocabulary.document:
            raise EmbcliError(
                f"{option('swap_tokenizer')}: {vocabulary.name} has no tokenizer for transformers",
                "Name a model's folder, hf:ORG/NAME or a tokenizer.json.",
            )
        vocabulary.check_stated_ids()
        ids = {"eos": vocab.end_id, "pad": vocab.declared_padding_id, "unk": vocab.unknown_id}
        roles = {role: vocab.token(row) or "" for role, row in ids.items() if row is not None}
        template = None
        if folder:
            if folder.read_settings(SETTINGS_FILE).get("auto_map"):
                raise vocabulary.cannot_rewrite("it is made by its model's own code")
            roles, template = stated_roles(folder, contents.config), chat_template_in(contents)
        roles = {role: token for role, token in roles.items() if token in vocabulary.ids}
        document, stored = vocabulary.document, vocabulary.stored_document
        return cls(contents, vocabulary, document, stored, roles, template)

    @property
    def rows(self) -> int:
        """As many as its own model has: a draft model's logits must be as long as those."""
        tokens = len(self.vocabulary.tokens)
        stated = model_config.setting(self.contents.config, "vocab_size", int) or 0
        return stated if tokens < stated < 2 * tokens else tokens

    @property
    def stop_ids(self) -> list[int]:
        """The special tokens on which its own model stops."""
        folder, config = self.contents.folder, self.contents.config
        ids = ids_at(folder.read_settings(GENERATION), "eos_token_id") if folder else []
        if not ids and model_config.generates(config):
            ids = ids_at(next(model_config.text_sections(config)), "eos_token_id")
        return [each for each in ids if each in self.vocabulary.added]

    def with_tokens(self, tokens: list[AddedToken]) -> "OtherTokenizer":
        """With these special tokens after its own."""
        old = self.vocabulary
        new = [token._replace(stated_id=i) for i, token in enumerate(tokens, len(old.tokens))]
        document = self.document.with_added([*self.document.added, *new])
        ids = range(len(old.tokens), len(old.tokens) + len(new))
        vocab = replace(
            old.vocab,
            tokens=TokenList([*old.tokens, *(token.content for token in new)]),
            special_ids=old.vocab.special_ids.union(ids),
            literal_ids=old.vocab.literal_ids.union(ids),
            declared_spelling=old.vocab.spelling,
        )
        vocabulary = Vocabulary(vocab, old.name)
        vocabulary.document = document
        return replace(self, vocabulary=vocabulary, document=document)

    def files_for(self, model: EditableModel) -> list[PlannedFile]:
        """Nothing is left to a default, since defaults depend on the type of the model."""
        document, folder = self.document, self.contents.folder
        if dict(self.stored.framing()) == dict(document.framing()):  # It also has the token types.
            document = document.with_steps(post_processor=[*self.stored.steps("post_processor")])
        files = [
            PlannedFile.of_bytes(TOKENIZER_JSON, document.to_json(indented=True)),
            PlannedFile.of_json(SETTINGS_FILE, self._settings_for(model)),
        ]
        for name in (*NAMES, MERGES, _TEMPLATE_FILE) if folder else ():
            if name != TOKENIZER_JSON and folder and (data := folder.read_small(name)):
                files.append(PlannedFile.of_bytes(name, data))
        if self.template and self.template.file not in (_TEMPLATE_FILE, SETTINGS_FILE):
            files.append(PlannedFile.of_bytes(_TEMPLATE_FILE, self.template.text.encode()))
        if folder:
            folder.require_certainty("read the tokenizer of")
        return files

    def _settings_for(self, model: EditableModel) -> dict[str, Any]:
        assert model.folder
        folder, old = self.contents.folder, TokenizerSettings(model.folder, model.source.config)
        own = TokenizerSettings(folder, self.contents.config).values if folder else {}
        values = {key: value for key, value in own.items() if key not in _OF_THE_MODEL}
        values |= {key: old.values[key] for key in _OF_THE_MODEL if key in old.values}
        for key, value in old.values.items():  # such as a processor's image_token
            token = added_token(value) if re.fullmatch(r"\w+_token", key) else None
            if token and token.content in self.vocabulary.ids:
                values.setdefault(key, token.content)
        for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"):
            values[f"{role}_token"] = self.roles.get(role)
        has_types = bool(TensorRoles(model.contents).named("type"))
        inputs = ["input_ids", *["token_type_ids"] * has_types, "attention_mask"]
        name = _class_name(self.contents)
        model_type = str(model.source.config.get("model_type"))
        if re.fullmatch(families.IGNORES_THE_CLASS, model_type) and name != _class_name(
            model.contents
        ):
            raise EmbcliError(
                f"cannot swap the tokenizer of {model.name}: transformers gives every "
                f"{model_type} model one class of tokenizer, which would split text in its own way",
                f"Choose a tokenizer of the class {_class_name(model.contents)}.",
            )
        added = {str(token.stated_id): token.fields() for token in self.document.added}
        stated = {"tokenizer_class": name, "model_input_names": inputs}
        return values | stated | {"added_tokens_decoder": added}


def _class_name(contents: Contents) -> str:
    """The class that transformers loads for that model."""
    if not (folder := contents.folder):
        return _NO_CLASS
    settings = TokenizerSettings(folder, contents.config)
    if family := settings.family(folder.has(TOKENIZER_JSON)):
        names = [f"{name}Tokenizer" for name, each in families.BY_CLASS.items() if each is family]
        return settings.class_name if settings.class_name in names else names[0]
    runs_as_it_stands = re.fullmatch(families.AS_THEY_STAND, settings.model_type or "")
    name = settings.values.get("tokenizer_class")
    return name if isinstance(name, str) and not runs_as_it_stands else _NO_CLASS
