"""What a model's configuration says of its token table. A value of the wrong type says nothing."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from embcli.sources.models import layouts

Config = Mapping[str, Any]


def text_sections(config: Config) -> Iterator[Config]:
    """The sections that describe the text model, the innermost first and the whole last."""
    for key in layouts.TEXT_SECTIONS:
        if isinstance(section := config.get(key), dict):
            yield from text_sections(section)
    yield config


def setting(config: Config, key: str, *types: type) -> Any:
    """The text model's value for `key`, if it is of one of those types."""
    values = (section.get(key) for section in text_sections(config))
    return next((value for value in values if type(value) in types), None)


def token_id(config: Config, key: str) -> int | None:
    """An ID such as `pad_token_id`. A negative one means none, and of a list the first counts."""
    value = setting(config, key, int, list)
    value = value[0] if isinstance(value, list) and value else value
    return value if type(value) is int and value >= 0 else None


def vocabulary_sizes(config: Config) -> set[int]:
    """One for most models, and two for an encoder and a decoder that differ."""
    sections = list(text_sections(config))
    if isinstance(encoder := config.get("encoder"), dict):
        sections.append(encoder)
    keys = ("vocab_size", "src_vocab_size", "tgt_vocab_size", "decoder_vocab_size", "n_vocab")
    return {section[key] for section in sections for key in keys if type(section.get(key)) is int}


def ties_head(config: Config) -> bool | None:
    """Whether the configuration ties the output head to the token table. None if unknown."""
    stated: bool | None = config.get("tie_word_embeddings")
    if not isinstance(stated, bool):
        stated = setting(config, "tie_word_embeddings", bool)
    if stated is not None:
        return stated
    # Files leave the key out when it has its default, which is to tie.
    return True if has_language_head(config) else None


def has_language_head(config: Config) -> bool:
    architectures = setting(config, "architectures", list) or ()
    return any(str(name).endswith(layouts.LANGUAGE_MODEL_ENDINGS) for name in architectures)


def position_offset(config: Config) -> int | None:
    """The row of the first position, where that is not row 0."""
    model_type = setting(config, "model_type", str)
    if model_type not in layouts.POSITION_OFFSETS:
        return None
    padding_id = token_id(config, "pad_token_id")
    return layouts.POSITION_OFFSETS[model_type] or (1 if padding_id is None else padding_id) + 1


def input_scale(config: Config, width: int) -> float | None:
    """What the model multiplies a row by after looking it up, where that is not 1."""
    for key in layouts.SCALE_KEYS:
        factor = setting(config, key, int, float)
        if factor not in (None, 1) and abs(factor) < 1e30:
            return float(factor)
    flagged = any(setting(config, key, bool) for key in layouts.ROOT_WIDTH_FLAGS)
    if flagged or re.fullmatch(layouts.ROOT_WIDTH_TYPES, setting(config, "model_type", str) or ""):
        return math.sqrt(width)
    return None
