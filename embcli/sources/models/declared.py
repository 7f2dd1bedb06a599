"""What a model's files of settings claim, for the audit to compare with its tables."""

from collections.abc import Iterator
from typing import Any

from embcli.core.contents import Contents
from embcli.core.vocab import Vocab
from embcli.sources.models import model_config
from embcli.sources.models.model_config import Config
from embcli.sources.models.model_facts import Declared, TokenSetting
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE, TokenizerSettings

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"

# Where one of these is set, the table may be narrower than the layers (ALBERT, ELECTRA, OPT).
_TABLE_WIDTH_KEYS = (
    "embedding_size",
    "input_embedding_size",
    "output_embedding_size",
    "word_embed_proj_dim",
    "embedding_dim",
    "emb_dim",
    "d_embed",
)
_LAYER_WIDTH_KEYS = ("hidden_size", "d_model", "n_embd", "dim")
_SPECIAL_ROLES = ("bos", "eos", "pad", "decoder_start", "forced_bos", "forced_eos")
_GGUF_KEYS = {role: f"tokenizer.ggml.{role}_token_id" for role in ("bos", "eos", "eot")}
_GGUF_NO_ID = 2**32 - 1


def config_name(contents: Contents) -> str:
    has_file = contents.folder is not None and contents.format != "gguf"
    return CONFIG if has_file else "the configuration"


def declared_in(contents: Contents) -> Declared:
    config = contents.config
    widths = _widths(config, _TABLE_WIDTH_KEYS)
    layers = _widths(config, _LAYER_WIDTH_KEYS)
    # Some families use a key of _TABLE_WIDTH_KEYS for something else, so accept either width.
    return Declared(
        config_name(contents),
        frozenset(model_config.vocabulary_sizes(config)),
        widths | layers,
        model_config.token_id(config, "pad_token_id"),
        model_config.setting(config, "initializer_range", float),
    )


def generation_settings(contents: Contents) -> Config:
    folder = None if contents.format == "gguf" else contents.folder
    return folder.read_settings(GENERATION_CONFIG) if folder else {}


def generation_name(contents: Contents, generation: Config) -> str | None:
    """What a message calls the generation settings. None if the model has none."""
    if contents.folder and contents.format != "gguf" and contents.folder.has(GENERATION_CONFIG):
        return GENERATION_CONFIG
    return "the generation configuration" if generation else None


def suppressed_ids(contents: Contents, generation: Config) -> frozenset[int]:
    stated = (settings.get("suppress_tokens") for settings in (generation, contents.config))
    return frozenset(token_id for value in stated for token_id in _ids_in(value))


def token_settings(contents: Contents, vocab: Vocab, generation: Config) -> Iterator[TokenSetting]:
    """Each special token's ID, wherever one is stated."""
    config = contents.config
    if contents.format == "gguf":
        for role, key in _GGUF_KEYS.items():
            if (value := config.get(key)) != _GGUF_NO_ID and (ids := _ids_in(value)):
                yield TokenSetting("config", config_name(contents), key, role, ids)
        return
    generation_file = generation_name(contents, generation) or ""
    for role in _SPECIAL_ROLES:
        key = f"{role}_token_id"
        if ids := _ids_in(model_config.setting(config, key, int, list)):
            yield TokenSetting("config", config_name(contents), key, role, ids)
        if ids := _ids_in(generation.get(key)):
            yield TokenSetting("generation", generation_file, key, role, ids)
    yield from _tokenizer_settings(contents, vocab)


def _tokenizer_settings(contents: Contents, vocab: Vocab) -> Iterator[TokenSetting]:
    stated: dict[str, tuple[int, ...]] = {}
    name = "the tokenizer"
    if contents.folder:
        settings = TokenizerSettings(contents.folder, contents.config)
        roles = settings.roles(settings.family(contents.folder.has("tokenizer.json")))
        name = SETTINGS_FILE if contents.folder.has(SETTINGS_FILE) else name
        for role in ("bos", "eos"):
            # A family's default start token may be one that the model never uses.
            if role in roles and (role == "eos" or "bos_token" in settings.values):
                stated[role] = vocab.tokens.find([roles[role].content])[0][-1:]
    elif vocab.end_id is not None:
        stated["eos"] = (vocab.end_id,)
    for role, ids in stated.items():
        if ids:
            yield TokenSetting("tokenizer", name, f"{role}_token", role, ids)


def _ids_in(value: Any) -> tuple[int, ...]:
    """A negative ID means that there is none."""
    values = value if isinstance(value, list) else [value]
    return tuple(min(each, 2**63 - 1) for each in values if type(each) is int and each >= 0)


def _widths(config: Config, keys: tuple[str, ...]) -> dict[str, int]:
    widths = {key: model_config.setting(config, key, int) for key in keys}
    if isinstance(encoder := config.get("encoder"), dict):
        widths |= {f"encoder.{key}": model_config.setting(encoder, key, int) for key in keys}
    return {key: width for key, width in widths.items() if width is not None}
