"""embcli context"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from embcli.analysis.occurrences import covering, find_word
from embcli.cli.flags.declare import whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.torch_flags import Device, running_torch
from embcli.core import limits
from embcli.core.errors import EmbcliError, require_extra
from embcli.core.escapes import from_bytes, quoted, to_bytes, valid_unicode
from embcli.core.notices import progress, warn
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.output.emit import emit_report
from embcli.reports.context_report import Found, report
from embcli.sources.models import model_config
from embcli.sources.schemes import read_contents

_MOST_SENTENCES = 100

# Keys of config.json that name other files for transformers to load.
_REDIRECTIONS = ("transformers_weights", "configuration_files")


class _Model(NamedTuple):
    name: str
    config: model_config.Config
    vocab: Vocab
    location: tuple[str, str | None]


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

        where = resolve_device(device)
        transformers = require_extra("transformers", "context", "embcli context")
    with progress("loading the whole model", None, unit=""):
        reader = load_text_model(transformers, source, *model.location)
    cosines = follow(transformers, reader, [Occurrence(*one[1:]) for one in found], where)
    emit_report(report(model.name, model.vocab, word, found, cosines), to)


def _open_model(source: str) -> _Model:
    """embcli's own readers check the files first, and give the tokenizer that --text uses."""
    if Path(source).is_file():
        raise EmbcliError(
            f"{source} is a file, and `context` runs a whole model",
            "Name a folder that holds config.json, or hf:ORG/NAME. For a bare table, try `trace`.",
        )
    contents = read_contents(source, OpenOptions())
    config = contents.config
    if "model_type" not in config or contents.format == "gguf" or not contents.folder:
        raise EmbcliError(
            f"{source} is not a transformers model: it has no config.json with a model_type",
            "Name a model folder or hf:ORG/NAME. For a bare table, try `trace`.",
        )
    if _is_quantised(config):
        raise EmbcliError(
            f"{source} is quantised, and loading it may fetch and run other code",
            "Name the model that it was made from.",
        )
    for key in _REDIRECTIONS:
        if key in config:
            raise EmbcliError(
                f"{source} sends transformers to a file that embcli has not checked",
                f"Remove {key} from a copy of its config.json.",
            )
    vocab = contents.read_vocab(None)
    if not len(vocab):
        raise EmbcliError(f"{source} has no vocabulary", "Name a language model and its tokenizer.")
    return _Model(source, config, vocab, contents.folder.for_transformers())


def _is_quantised(config: Mapping[str, Any]) -> bool:
    sections = (section for section in config.values() if isinstance(section, dict))
    return bool(config.get("quantization_config")) or any(map(_is_quantised, sections))


def _find(model: _Model, word: str, sentences: list[str], occurrence: int | None) -> list[Found]:
    from embcli.formats.tokenizer.token_offsets import encode_with_offsets

    spans = find_word(word, sentences, occurrence)
    encoded = encode_with_offsets(model.vocab, sentences, model.name)
    found = []
    for index, (ids, offsets) in enumerate(encoded):
        where = f"sentence {index + 1}"
        _check_length(model, len(ids), where)
        one = Found(sentences[index], ids, covering(spans[index], offsets))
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
