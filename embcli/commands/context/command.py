"""Follow a word through the layers of a pretrained model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np

from embcli.commands.context.occurrences import Tokenized, covering, find_word
from embcli.commands.shared.calls import command
from embcli.commands.shared.items.given import Written, as_typed
from embcli.commands.shared.opening import SourceLike, source_of
from embcli.commands.shared.results import ReportResult
from embcli.commands.shared.torch_work import running_torch, start_torch
from embcli.commands.shared.whole_models import check_device_of_live, checked_location
from embcli.core import limits
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError, require_extra
from embcli.core.escapes import display, quoted, valid_unicode
from embcli.core.messages import option
from embcli.core.notices import progress, warn
from embcli.core.options import Argument, Option
from embcli.core.vocab import Vocab
from embcli.output.report import Column, Facts, Grid, Report, TokenColumn, View
from embcli.sources.models import model_config
from embcli.sources.source import Source

_MOST_SENTENCES = 100


class Occurrence(NamedTuple):
    """The word's tokens in one sentence."""

    sentence: str
    positions: list[int]
    ids: list[int]
    tokens: list[str | None]


class LayerCosines(NamedTuple):
    name: str
    cosine: float  # between the word's vectors in the first two sentences
    matrix: Values  # the same for every pair of sentences


@dataclass(frozen=True, eq=False)
class ContextResult(ReportResult):
    """`layers` starts with the table and the embedding block, then has each layer of the model."""

    model: str
    word: str
    occurrences: tuple[Occurrence, ...]
    layers: tuple[LayerCosines, ...]
    _vocab: Vocab = field(repr=False)

    def render(self, view: View) -> Report:
        return _report(self)


class _Model(NamedTuple):
    name: str
    config: model_config.Config
    vocab: Vocab


@command(
    examples=[
        "embcli context hf:sentence-transformers/all-MiniLM-L6-v2 bank "
        '"I sat on the bank of the river." "I deposited money at the bank today."',
    ],
)
def context(
    source: Annotated[SourceLike, Argument("hf:ORG/NAME, or a model folder.", "MODEL")],
    word: Annotated[
        str, Argument("A word that every sentence holds.", "WORD", from_shell=as_typed)
    ],
    sentences: Annotated[
        Sequence[str],
        Argument("Each in quotes.", "SENTENCE SENTENCE...", many=True, from_shell=Written.of),
    ],
    *,
    occurrence: Annotated[
        int | None, Option("If a sentence repeats WORD, follow the Nth one.", least=1)
    ] = None,
    device: Annotated[str | None, Option("Where torch runs, such as cuda. Default: cpu.")] = None,
    vocab: Any = None,
    tokenizer: Any = None,
) -> ContextResult:
    """Follow a word through a pretrained model.

    Shows the cosine between the word's occurrences in the table, after the embedding block and
    after every layer. It loads the whole model, and never runs a repository's own code.

    In Python, `source` may be a live model, with its `tokenizer`. That runs on its own device and
    in its own type, and is left as it was.
    """
    word, texts = _checked_texts(word, sentences)
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        raise EmbcliError(
            f"{source} is a file, and `context` runs a whole model",
            "Name a folder that holds config.json, or hf:ORG/NAME. For a bare table, try `trace`.",
        )
    opened = source_of(source, {"vocab": vocab, "tokenizer": tokenizer})
    live: Any = source if hasattr(source, "base_model") and hasattr(source, "config") else None
    location = (
        None if live is not None else checked_location(opened, "For a bare table, try `trace`.")
    )
    model = _Model(opened.name, opened.config, _vocab_of(opened, is_live=live is not None))
    found = _find(model, word, texts, occurrence)

    where = start_torch(device or "cpu")
    with running_torch():
        transformers = require_extra("transformers", "context", "embcli context")
    from embcli.commands.context import layers
    from embcli.nn import pretrained

    if location:
        with progress("loading the whole model", None, unit=""):
            reader = pretrained.load_text_model(transformers, model.name, location).to(where)
    else:
        reader = pretrained.text_part(live.base_model, model.name)
        check_device_of_live(live, model.name, where if device else None)
    cosines = layers.follow(transformers, reader, found)
    names = ["table", "embeddings", *(f"layer_{number}" for number in range(1, len(cosines) - 1))]
    return ContextResult(
        model=model.name,
        word=word,
        occurrences=tuple(
            Occurrence(text, one.places, one.word_ids, list(model.vocab.tokens.at(one.word_ids)))
            for text, one in zip(texts, found, strict=True)
        ),
        layers=tuple(map(LayerCosines, names, cosines[:, 0, 1], cosines)),
        _vocab=model.vocab,
    )


def _checked_texts(word: str, sentences: Sequence[str]) -> tuple[str, list[str]]:
    texts = [sentences] if isinstance(sentences, str) else list(sentences)
    are_text = all(isinstance(text, str) for text in (word, *texts))
    if not are_text or not word.strip() or not 2 <= len(texts) <= _MOST_SENTENCES:
        raise EmbcliError(
            f"context needs a word, then from 2 to {_MOST_SENTENCES} sentences to compare",
            'For example, the word bank, and then "the river bank" and "the savings bank".',
        )
    return valid_unicode(word.strip()), list(map(valid_unicode, texts))


def _vocab_of(source: Source, is_live: bool) -> Vocab:
    is_given = source.options.vocab is not None or source.options.tokenizer is not None
    vocab = source.vocab if is_given else source.contents.read_vocab(None)
    if is_live and not vocab.tokenizer:
        raise EmbcliError(
            f"{source.name} comes without a tokenizer", f"Pass its own as {option('tokenizer')}."
        )
    if not len(vocab):
        raise EmbcliError(
            f"{source.name} has no vocabulary", "Name a language model and its tokenizer."
        )
    return vocab


def _find(
    model: _Model, word: str, sentences: list[str], occurrence: int | None
) -> list[Tokenized]:
    from embcli.formats.tokenizer.tokenizer_runner import JsonTokenizer

    spans = find_word(word, sentences, occurrence)
    tokenizer = model.vocab.tokenizer
    if tokenizer:
        tokenizer.encode(sentences, special=True)  # If it cannot be built, this says why.
    if not tokenizer or not (text := tokenizer.to_json()):
        raise EmbcliError(
            f"{model.name} has no tokenizer that says which characters a token covers",
            "Use a copy of the model that has a tokenizer.json.",
        )
    encoded = map(JsonTokenizer(lambda: text, model.name).encode_with_offsets, sentences)
    found = []
    for index, (ids, offsets) in enumerate(encoded):
        where = f"sentence {index + 1}"
        _check_length(model, len(ids), where)
        one = Tokenized(ids, covering(spans[index], offsets))
        if not one.places:
            raise EmbcliError(
                f"the tokenizer makes no token of {quoted(word)} in {where}", "Try another word."
            )
        if model.vocab.unknown_id in one.word_ids:
            warn(f"in {where}, the model sees {quoted(word)}, or part of it, as its unknown token")
        found.append(one)
    return found


def _check_length(model: _Model, length: int, where: str) -> None:
    config = model.config
    stated = [
        model_config.setting(config, key, int) for key in ("max_position_embeddings", "n_positions")
    ]
    most = next(filter(None, stated), 0) - (model_config.position_offset(config) or 0)
    if 0 < most < length:
        raise EmbcliError(
            f"{where} has {length:,} tokens, and {model.name} takes {most:,}",
            "Shorten it.",
        )
    heads = model_config.setting(config, "num_attention_heads", int) or 8
    limits.ATTENTION_VALUES.check(heads * length**2, where, "Shorten it.")


def _report(result: ContextResult) -> Report:
    found = result.occurrences
    pieces = [TokenColumn(one.tokens, result._vocab, one.ids).readable() for one in found]
    places: dict[str, Column] = {
        "sentence": range(1, len(found) + 1),
        "pos": [one.positions[0] for one in found],
        "tokens": [" ".join(display(text or "") for text in texts) for texts in pieces],
        "text": [one.sentence for one in found],
    }
    first, second = np.triu_indices(len(found), 1)
    pair_names = [f"{a + 1}~{b + 1}" for a, b in zip(first, second, strict=True)]
    steps = Grid(
        {"name": [layer.name for layer in result.layers]},
        np.stack([layer.matrix[first, second] for layer in result.layers]),
        pair_names if len(found) > 2 else ["cosine"],
        caption="The cosine between the word's vectors, step by step:",
    )
    facts = Facts({"model": result.model, "word": display(result.word)})
    return Report([facts, Grid(places), steps], _verdict(result), steps)


def _verdict(result: ContextResult) -> str:
    word, (first, second) = quoted(result.word), result.occurrences[:2]
    start = f"The table gives {word} the same vector in sentences 1 and 2."
    if first.ids != second.ids:
        start = f"Sentences 1 and 2 spell {word} with other tokens, so even the rows differ."
    if any(len(one.ids) > 1 for one in result.occurrences):
        start += " A word of several tokens gets the mean of their vectors."
    if all(layer.cosine >= 1 - 1e-6 for layer in result.layers):
        why = ""
        if first.sentence != second.sentence:
            why = ": a decoder sees only the words before it, so make those differ"
        return f"{start} No layer tells the two apart{why}."
    return (
        f"{start} Each layer mixes in the other words that it sees, "
        f"and after the last the cosine is {result.layers[-1].cosine:.4f}."
    )
