"""embcli context"""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from embcli.analysis.occurrences import covering, find_word
from embcli.cli.flags.declare import whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.torch_flags import Device, running_torch
from embcli.core import limits
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError, require_extra
from embcli.core.escapes import display, from_bytes, quoted, to_bytes, valid_unicode
from embcli.core.notices import progress, warn
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.output.emit import emit_report
from embcli.output.report import Facts, Grid, Report, Section, TokenColumn
from embcli.sources.models import model_config
from embcli.sources.opening import read_source

_MOST_SENTENCES = 100


class _Model(NamedTuple):
    name: str
    config: model_config.Config
    vocab: Vocab


class _Found(NamedTuple):
    sentence: str
    ids: list[int]
    places: list[int]

    @property
    def word_ids(self) -> list[int]:
        return [self.ids[place] for place in self.places]


def command(
    source: Annotated[str, typer.Argument(metavar="MODEL", help="hf:ORG/NAME, or a model folder.")],
    word: Annotated[str, typer.Argument(metavar="WORD", help="A word that every sentence holds.")],
    sentences: Annotated[
        list[str], typer.Argument(metavar="SENTENCE SENTENCE...", help="Each in quotes.")
    ],
    occurrence: Annotated[
        int | None, whole_number("--occurrence", "Which to follow where a sentence has several.")
    ] = None,
    device: Device = "cpu",
    *,
    output: OutputFlags,
) -> None:
    """Follow a word through a pretrained model.

    Shows the cosine between the word's occurrences in the table, after the embedding block and
    after every layer. It loads the whole model, and never runs a repository's own code.

    \b
    Example:
      embcli context hf:sentence-transformers/all-MiniLM-L6-v2 bank \\
        "I sat on the bank of the river." "I deposited money at the bank today."
    """
    # A locale that is not UTF-8 hands over the bytes of each character one by one.
    word, *texts = (
        valid_unicode(from_bytes(to_bytes(text))) for text in (word.strip(), *sentences)
    )
    if not word or not 2 <= len(texts) <= _MOST_SENTENCES:
        raise EmbcliError(
            f"context needs a word, then from 2 to {_MOST_SENTENCES} sentences to compare",
            'As in: embcli context MODEL bank "the river bank" "the savings bank"',
        )
    model = _open_model(source)
    to = output.for_report()
    found = _find(model, word, texts, occurrence)
    with running_torch():
        from embcli.nn.context import Occurrence, follow, load_text_model
        from embcli.nn.devices import resolve_device
        from embcli.sources.hub import model_location

        where = resolve_device(device)
        transformers = require_extra("transformers", "context", "embcli context")
    with progress("loading the whole model", None, unit=""):
        reader = load_text_model(transformers, source, *model_location(source))
    cosines = follow(transformers, reader, [Occurrence(*one[1:]) for one in found], where)
    emit_report(_report(model, word, found, cosines), to)


def _open_model(source: str) -> _Model:
    """embcli's own readers check the files first, and give the tokenizer that --text uses."""
    if Path(source).is_file():
        raise EmbcliError(
            f"{source} is a file, and `context` runs a whole model",
            "Name a folder that holds config.json, or hf:ORG/NAME. For a bare table, try `trace`.",
        )
    contents = read_source(source, OpenOptions())
    config = contents.config
    if "model_type" not in config or contents.format == "gguf":
        raise EmbcliError(
            f"{source} is not a transformers model: it has no config.json with a model_type",
            "Name a model folder or hf:ORG/NAME. For a bare table, try `trace`.",
        )
    if config.get("quantization_config"):
        raise EmbcliError(
            f"{source} is quantised, and loading it may fetch and run other code",
            "Name the model that it was made from.",
        )
    if "transformers_weights" in config:
        raise EmbcliError(
            f"{source} sends transformers to a file of weights that embcli has not checked",
            "Remove transformers_weights from a copy of its config.json.",
        )
    vocab = contents.read_vocab(None)
    if not len(vocab):
        raise EmbcliError(f"{source} has no vocabulary", "Name a language model and its tokenizer.")
    return _Model(source, config, vocab)


def _find(model: _Model, word: str, sentences: list[str], occurrence: int | None) -> list[_Found]:
    from embcli.formats.tokenizer.token_offsets import encode_with_offsets

    spans = find_word(word, sentences, occurrence)
    encoded = encode_with_offsets(model.vocab, sentences, model.name)
    found = []
    for index, (ids, offsets) in enumerate(encoded):
        where = f"sentence {index + 1}"
        _check_length(model, len(ids), where)
        one = _Found(sentences[index], ids, covering(spans[index], offsets))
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


def _report(model: _Model, word: str, found: list[_Found], cosines: Values) -> Report:
    names = ["table", "embeddings", *(f"layer_{number}" for number in range(1, len(cosines) - 1))]
    pieces = [TokenColumn.of(model.vocab, one.word_ids) for one in found]
    places = {
        "sentence": range(1, len(found) + 1),
        "pos": [one.places[0] for one in found],
        "tokens": [" ".join(display(text or "") for text in one.readable()) for one in pieces],
        "text": [one.sentence for one in found],
    }
    first, second = np.triu_indices(len(found), 1)
    pair_names = [f"{a + 1}~{b + 1}" for a, b in zip(first, second, strict=True)]
    steps = Grid(
        {"name": names},
        cosines[:, first, second],
        pair_names if len(found) > 2 else ["cosine"],
        caption="The cosine between the word's vectors, step by step:",
    )
    data = {
        "model": model.name,
        "word": word,
        "occurrences": [
            {
                "sentence": one.sentence,
                "positions": one.places,
                "ids": one.word_ids,
                "tokens": tokens,
            }
            for one, tokens in zip(found, pieces, strict=True)
        ],
        "layers": [
            {"name": name, "cosine": matrix[0, 1], "matrix": matrix}
            for name, matrix in zip(names, cosines, strict=True)
        ],
    }
    sections: list[Section] = [
        Facts({"model": model.name, "word": display(word)}),
        Grid(places),
        steps,
    ]
    return Report(sections, _verdict(word, found, cosines[:, 0, 1]), data, steps)


def _verdict(word: str, found: list[_Found], cosines: Values) -> str:
    first, second = found[:2]
    start = f"The table gives {quoted(word)} the same vector in sentences 1 and 2."
    if first.word_ids != second.word_ids:
        start = (
            f"Sentences 1 and 2 spell {quoted(word)} with other tokens, so even the rows differ."
        )
    if any(len(one.places) > 1 for one in found):
        start += " A word of several tokens is their mean."
    if (cosines >= 1 - 1e-6).all():
        why = ""
        if first.sentence != second.sentence:
            why = ": a decoder sees only the words before it, so make those differ"
        return f"{start} No layer tells the two apart{why}."
    return (
        f"{start} Each layer mixes in the other words that it sees, "
        f"and after the last the cosine is {cosines[-1]:.4f}."
    )
