"""What a model's configuration says of its token table. A value of the wrong type says nothing."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from embcli.sources.models import layouts

Config = Mapping[str, Any]

TIE = "tie_word_embeddings"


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
    sizes = {each[key] for each in sections for key in keys if type(each.get(key)) is int}
    additional = setting(config, "additional_vocab_size", int) or 0
    return sizes | {size + additional for size in sizes}


def ties_head(config: Config) -> bool | None:
    """Whether the configuration ties the output head to the token table. None if unknown."""
    # The flag at the top of an encoder-decoder is about its two halves, and is always false.
    if isinstance(decoder := config.get("decoder"), dict) and "model_type" in decoder:
        stated = setting(decoder, TIE, bool)
        return _ties_by_default(decoder) or None if stated is None else bool(stated)
    stated = config.get(TIE)
    if not isinstance(stated, bool):
        stated = setting(config, TIE, bool)
    if stated is not None:
        return bool(stated)
    # Files leave the key out when it has its default, which is to tie.
    return True if has_language_head(config) else None


def states_tie(config: Config) -> bool | None:
    """As `ties_head`, with no guess: None if sections disagree or the default is not known."""
    if isinstance(decoder := config.get("decoder"), dict) and "model_type" in decoder:
        config = decoder
    stated = {flag for section in text_sections(config) if type(flag := section.get(TIE)) is bool}
    if not stated:
        return _ties_by_default(config) or None
    return stated.pop() if len(stated) == 1 else None


def has_language_head(config: Config) -> bool:
    return _is_one_of(config, layouts.LANGUAGE_MODEL_ENDINGS)


def generates(config: Config) -> bool:
    return _is_one_of(config, layouts.GENERATING_ENDINGS)


def is_causal(config: Config) -> bool:
    """Whether it is a decoder that predicts the next token. Some masked models have such names."""
    if config.get("is_encoder_decoder") or config.get("model_type") in layouts.NOT_CAUSAL:
        return False
    return (architecture(config) or "").endswith(layouts.CAUSAL_ENDINGS)


def architecture(config: Config) -> str | None:
    """The model's class, or else its family."""
    names = config.get("architectures")
    name = names[0] if isinstance(names, list) and names else config.get("model_type")
    return name if isinstance(name, str) else None


def head_shortfall(config: Config) -> int:
    """How many rows of the token table the head lacks by design."""
    return layouts.HEAD_SHORTFALLS.get(setting(config, "model_type", str), 0)


def output_sizes(config: Config) -> set[int]:
    # Additional tokens, such as those for images, may be inputs only.
    inputs_only = ["vocab_size"] if setting(config, "additional_vocab_size", int) else []
    keys = (*layouts.OUTPUT_SIZE_KEYS, *inputs_only)
    return {size for key in keys if (size := setting(config, key, int))}


def head_input_sizes(config: Config) -> Iterator[int]:
    """Each width that the configuration gives to states or embeddings, in any of its sections."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from head_input_sizes(value)
        elif type(value) is int and re.search(layouts.HEAD_INPUT_KEYS, str(key)):
            yield value


def _is_one_of(config: Config, endings: tuple[str, ...]) -> bool:
    sections = (section.get("architectures") for section in text_sections(config))
    names = [name for names in sections if isinstance(names, list) for name in names]
    return any(str(name).endswith(endings) for name in names)


def _ties_by_default(config: Config) -> bool:
    return bool(re.fullmatch(layouts.TIED_BY_DEFAULT, setting(config, "model_type", str) or ""))


def position_offset(config: Config) -> int | None:
    """The row of the first position, where that is not row 0."""
    model_type = setting(config, "model_type", str)
    if model_type not in layouts.POSITION_OFFSETS:
        return None
    padding_id = token_id(config, "pad_token_id")
    return layouts.POSITION_OFFSETS[model_type] or (1 if padding_id is None else padding_id) + 1


def positions_depend_on_padding(config: Config) -> bool:
    """Whether another padding ID would give every token another position."""
    follows = layouts.POSITION_OFFSETS.get(setting(config, "model_type", str), 0) is None
    return follows or is_of_type(config, layouts.POSITIONS_FROM_PADDING)


def is_of_type(config: Config, pattern: str) -> bool:
    """Whether the model, or the text model inside it, has such a `model_type`."""
    return any(re.fullmatch(pattern, str(each.get("model_type"))) for each in text_sections(config))


def input_scale(config: Config, width: int) -> float | None:
    """What the model multiplies a row by after looking it up, where that is not 1."""
    model_type = setting(config, "model_type", str) or ""
    for key in layouts.SCALE_KEYS:
        factor = setting(config, key, int, float) or setting(config, f"{model_type}.{key}", float)
        if factor not in (None, 0, 1) and abs(factor) < 1e30:
            return float(factor)
    flagged = any(setting(config, key, bool) for key in layouts.ROOT_WIDTH_FLAGS)
    if flagged or re.fullmatch(layouts.ROOT_WIDTH_TYPES, model_type):
        return math.sqrt(width)
    return None
