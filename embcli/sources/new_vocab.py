"""Vocabularies that `build` makes or extends."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.segment import SplitName
from embcli.core.tokens import TokenList
from embcli.core.urls import shown_name
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.sources.files import STDIN
from embcli.sources.schemes import open_file
from embcli.sources.source import Source


class Counting(NamedTuple):
    split: SplitName | None  # None splits at whitespace, and warns if the text seems to have none
    lowercase: bool
    min_count: int
    max_size: int | None  # the specials included


def from_corpus(
    source: str, options: OpenOptions, counting: Counting, specials: Sequence[str]
) -> Source:
    """The specials, then the most frequent tokens. Ties keep their order of first appearance."""
    from embcli.formats.datasets.corpus import count_tokens

    reject_unused({"source_format": options.source_format}, "a corpus is running text")
    if counting.max_size is not None and counting.max_size <= len(specials):
        raise EmbcliError(
            f"{option('max_size', counting.max_size)} leaves no room beside the special tokens",
            "The size includes the specials: raise it.",
        )
    counts = count_tokens(
        open_file(source, options, is_source=True),
        options,
        counting.split,
        counting.lowercase,
    )
    return from_counts(source, options, counts, counting.min_count, counting.max_size, specials)


def from_counts(
    source: str,
    options: OpenOptions,
    counts: Counter[str],
    min_count: int,
    max_size: int | None = None,
    specials: Sequence[str] = (),
) -> Source:
    common = [
        token
        for token, count in counts.most_common()
        if count >= min_count and token not in specials
    ]
    if not common:
        raise EmbcliError(
            f"no token occurs {counted(min_count, 'time')} or more in {source}",
            f"Lower {option('min_count')}, or give more text.",
        )
    tokens = [*specials, *common][:max_size]
    vocab = Vocab(
        TokenList(tokens),
        source,
        special_ids=frozenset(range(len(specials))),
        declared_spelling="plain",
    )
    contents = Contents("token-list", read_vocab=lambda rows: vocab)
    return Source("standard input" if source == STDIN else shown_name(source), contents, options)


def tokens_only(source: Source, drawing: Mapping[str, Any]) -> Source:
    """The source's vocabulary without its weights. `drawing` holds the options for random rows."""
    if not source.tensors:
        return replace(source, options=replace(source.options, **drawing))
    vocab = source.table().vocab
    contents = Contents(source.format, read_vocab=lambda rows: vocab)
    kept = OpenOptions(padding_idx=source.options.padding_idx, no_cache=source.options.no_cache)
    return Source(source.name, contents, replace(kept, **drawing))


def with_specials(source: Source, specials: Sequence[str]) -> Source:
    """The same vocabulary, starting with those of the special tokens that it lacks."""
    if not specials:
        return source
    if source.tensors or source.format == "random":
        raise EmbcliError(
            f"{option('specials')} extends a vocabulary file, and {source.name} is none",
            f"Leave {option('specials')} out.",
        )
    contents = replace(
        source.contents,
        padding=None,
        read_vocab=lambda rows: _prepend(specials, source.contents.read_vocab(rows)),
    )
    return Source(source.name, contents, source.options)


def _prepend(specials: Sequence[str], vocab: Vocab) -> Vocab:
    added = [
        token for token, ids in zip(specials, vocab.tokens.find(specials), strict=True) if not ids
    ]
    if not added:
        return vocab
    shift = len(added)
    if vocab.tokenizer:
        note(f"{option('specials')} moves every ID up by {shift}, so the tokenizer is left out")

    def moved(token_id: int | None) -> int | None:
        return None if token_id is None else token_id + shift

    return replace(
        vocab,
        tokens=TokenList([*added, *vocab.tokens]),
        tokenizer=None,
        special_ids=frozenset(
            [*range(shift), *(token_id + shift for token_id in vocab.special_ids)]
        ),
        literal_ids=frozenset(
            [*range(shift), *(token_id + shift for token_id in vocab.literal_ids)]
        ),
        end_id=moved(vocab.end_id),
        declared_padding_id=moved(vocab.declared_padding_id),
        declared_unknown_id=moved(vocab.declared_unknown_id),
        declared_spelling=vocab.spelling,
    )
