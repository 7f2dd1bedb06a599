"""Find a model's chat template, and the special tokens that it may write."""

from collections.abc import Mapping
from typing import Any

from embcli.core.contents import Contents
from embcli.core.escapes import from_bytes
from embcli.core.table import Table
from embcli.formats.tokenizer.chat_template import ChatTemplate
from embcli.formats.tokenizer.tokenizer_families import Family
from embcli.sources.memory.vocabs import LiveTokenizer
from embcli.sources.models.model_tokenizer import ModelTokenizer
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE, TokenizerSettings, added_token


def chat_template_of(table: Table) -> ChatTemplate | None:
    """That of the table's tokenizer, which may come from elsewhere, or else that of its model."""
    tokenizer, contents = table.vocab.tokenizer, table.contents
    found = None
    if isinstance(tokenizer, LiveTokenizer):
        live = tokenizer.wrapped
        found = _template("the tokenizer", live.chat_template, live.special_tokens_map)
    elif isinstance(tokenizer, ModelTokenizer):
        found = _in_files(tokenizer.settings, tokenizer.family)
    found = found or _in_gguf(table)
    return found or chat_template_in(contents)


def chat_template_in(contents: Contents) -> ChatTemplate | None:
    """That of a model's folder."""
    if not contents.folder:
        return None
    settings = TokenizerSettings(contents.folder, contents.config)
    return _in_files(settings, settings.family(contents.folder.has("tokenizer.json")))


def _in_files(settings: TokenizerSettings, family: Family | None) -> ChatTemplate | None:
    folder, values = settings.folder, settings.values
    named = values.get("extra_special_tokens")
    tokens = {key: value for key, value in values.items() if key.endswith("_token")}
    tokens |= named if isinstance(named, dict) else {}
    tokens |= {f"{role}_token": token.content for role, token in settings.roles(family).items()}
    if (stored := folder.read_small("chat_template.jinja")) == b"":
        return ChatTemplate("chat_template.jinja", "")  # transformers prefers it, even so.
    if stored:
        tool_use = folder.read_small("additional_chat_templates/tool_use.jinja") or b""
        by_name = {"default": from_bytes(stored), "tool_use": from_bytes(tool_use)}
        return _template("chat_template.jinja", by_name, tokens)
    if found := _template(SETTINGS_FILE, values.get("chat_template"), tokens):
        return found
    of_processor = folder.read_settings("chat_template.json").get("chat_template")
    return _template("chat_template.json", of_processor, tokens)


def _in_gguf(table: Table) -> ChatTemplate | None:
    config = table.contents.config
    if not (default := config.get("tokenizer.chat_template")):
        return None
    ids = {role: config.get(f"tokenizer.ggml.{role}_token_id") for role in ("bos", "eos")}
    tokens = {
        f"{role}_token": table.vocab.token(row)
        for role, row in ids.items()
        if type(row) is int and 0 <= row < len(table.vocab)
    }
    by_name = {"default": default, "tool_use": config.get("tokenizer.chat_template.tool_use")}
    return _template("the configuration", by_name, tokens)


def _template(file: str, stored: Any, tokens: Mapping[str, Any]) -> ChatTemplate | None:
    """A tokenizer has one template, or several by name, in a list or a dictionary."""
    if isinstance(stored, list):
        stored = {
            str(each.get("name")): each.get("template") for each in stored if type(each) is dict
        }
    by_name = stored if isinstance(stored, dict) else {"default": stored}
    texts = {name: text for name, text in by_name.items() if text and isinstance(text, str)}
    if not texts:
        return None
    special = tuple((key, token.content) for key in tokens if (token := added_token(tokens[key])))
    default = texts.get("default") or next(iter(texts.values()))
    return ChatTemplate(file, default, special, texts.get("tool_use"))
