"""Read, render, tokenise and count a corpus, in the same way for every command."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from embcli.analysis.tokenising import SplitTexts, split_texts
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import valid_unicode
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions
from embcli.core.threads import ordered_map
from embcli.core.vocab import Vocab
from embcli.core.wording import counted, listed
from embcli.formats.datasets.documents import Documents, read_documents
from embcli.formats.tokenizer.chat_template import ChatTemplate, Renderer
from embcli.sources.schemes import open_file

FilesLike: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# The options that say how to read a data set have their own names, beside those of the source.
DATA_OPTIONS = {"encoding": "data_encoding", "member": "data_member"}
_SAMPLE_FIRST, _SAMPLE_LATER, _SAMPLE_MOST, _SAMPLE_CHARACTERS = 200, 5, 1000, 10_000
_ENOUGH_TO_KEEP = 100  # occurrences in one batch
_MOST_FIRST_WORDS, _LONGEST_WORD = 200_000, 40


@dataclass
class CorpusCounts:
    by_id: Ids  # how often each ID occurs
    # The same, raised to cover the other ways in which the corpus may reach a tokenizer: a text
    # file whole, a prompt joined to its completion, and messages without the template.
    for_trim: Ids
    documents: int = 0
    without_id: int = 0  # unknown words, where there is no unknown token to stand for them
    sample: list[str] = field(default_factory=list)  # texts that `for_trim` covers
    first_words: set[str] = field(default_factory=set)  # to which a prompt would join its space

    @property
    def tokens(self) -> int:
        return int(self.by_id.sum()) + self.without_id


def file_names(files: FilesLike | None) -> list[str]:
    given = [files] if isinstance(files, str | os.PathLike) else files or []
    return [os.fspath(name) for name in given]


def read_corpora(
    names: Sequence[str], field: str | None, options: OpenOptions
) -> Iterator[Documents]:
    """Batches of documents. `options` holds the files' encoding and archive member."""
    has_documents = False
    try:
        # All are opened first, so that a wrong name is reported before the long work.
        for file in [open_file(name, options, is_source=True) for name in names]:
            for batch in read_documents(file, field, options):
                has_documents = has_documents or bool(batch.each)
                yield batch
    except EmbcliError as error:
        raise error.renaming(**DATA_OPTIONS) from error
    if not has_documents:
        raise _no_text(names)


def _no_text(names: Sequence[str]) -> EmbcliError:
    files = listed(["standard input" if name == "-" else name for name in names])
    verb = "holds" if len(names) == 1 else "hold"
    return EmbcliError(f"{files} {verb} no text", "Give a corpus with documents in it.")


def through_template(
    batches: Iterable[Documents], template: ChatTemplate | None
) -> Iterator[Documents]:
    """Each chat gains what the template `rendered`, or else a `fault`."""
    if template is None:
        for batch in batches:
            if any(each.chat for each in batch.each):
                note("there is no chat template, so only the messages' text counts", batch.name)
            yield batch
        return
    with Renderer(template) as renderer:
        for batch in batches:
            documents = list(batch.each)
            chats = {at: each.chat for at, each in enumerate(documents) if each.chat}
            for at, result in zip(chats, renderer.render(list(chats.values())), strict=True):
                if result.fault:
                    documents[at] = documents[at]._replace(fault=result.message or "it fails")
                else:
                    documents[at] = documents[at]._replace(rendered=valid_unicode(result.text))
            yield batch._replace(each=documents)


def split_documents(vocab: Vocab, batch: Documents) -> SplitTexts:
    """With one length for each document."""
    texts = [text for document in batch.each for text in document.texts]
    if not vocab.tokenizer and vocab.spelling != "plain" and texts:
        _require_subwords(texts, batch.name)
    split = split_texts(vocab, texts)
    ends = np.cumsum([0, *(len(document.texts) for document in batch.each)])
    return split._replace(lengths=np.diff(np.append(0, np.cumsum(split.lengths))[ends]))


def _require_subwords(texts: Sequence[str], name: str) -> None:
    """Without a tokenizer, a vocabulary of subwords fits only text that is split into them."""
    if not any("▁" in text or "Ġ" in text for text in texts):
        raise EmbcliError(
            f"the vocabulary holds subwords, and there is no tokenizer to split {name} into them",
            f"Supply one with {option('tokenizer')}.",
        )


def count_corpora(
    vocab: Vocab,
    template: ChatTemplate | None,
    names: Sequence[str],
    field: str | None,
    options: OpenOptions,
    also: Callable[[Documents], None] | None = None,
) -> CorpusCounts:
    """`also` is given each batch, while the tokenizer works on the next ones."""
    counts = CorpusCounts(np.zeros(len(vocab), np.int64), np.zeros(len(vocab), np.int64))
    other_forms = _OtherForms(vocab)  # It builds the tokenizer, before threads share that.

    def tokenise(batch: Documents) -> tuple[Documents, Ids, Ids]:
        others = split_texts(vocab, other_forms.of(batch))
        return batch, split_documents(vocab, batch).ids, others.ids

    faults, first_fault = 0, ""
    batches = through_template(read_corpora(names, field, options), template)
    for batch, ids, other_ids in ordered_map(tokenise, batches):
        if vocab.unknown_id is not None:
            ids[ids < 0] = vocab.unknown_id
        counts.without_id += int((ids < 0).sum())
        counts.by_id = _with_counts_of(ids[ids >= 0], counts.by_id)
        counts.for_trim = _with_counts_of(other_ids, counts.for_trim)
        _add_documents(batch, counts)
        failed = [each for each in batch.each if each.fault]
        if failed and not faults:
            first_fault = f"{batch.name}, {batch.unit} {failed[0].line}: {failed[0].fault}"
        faults += len(failed)
        if also:
            also(batch)
    if faults:
        chats = counted(faults, "chat")
        warn(f"the template cannot render {chats}, so only the messages count ({first_fault})")
    if not counts.tokens:
        raise _no_text(names)
    size = max(len(counts.by_id), len(counts.for_trim))
    counts.by_id, others = (
        np.pad(each, (0, size - len(each))) for each in (counts.by_id, counts.for_trim)
    )
    counts.for_trim = np.maximum(counts.by_id, others)
    return counts


def _with_counts_of(ids: Ids, counts: Ids) -> Ids:
    """A tokenizer may give IDs past the end of the vocabulary."""
    total = np.bincount(ids, minlength=len(counts))
    total[: len(counts)] += counts
    return total


class _OtherForms:
    """The other ways in which a batch may reach a tokenizer, less the text that splits the same.

    That makes them a small part of the work, where they would double it.
    """

    _MIDDLE_OF_A_LINE = re.compile(r" (?<=\S )\S.*(?<=\S)(?= \S)")  # all but two words
    _BARE_LINE_END = re.compile(r"\n(?<=\S\n)(?=\S)")

    def __init__(self, vocab: Vocab) -> None:
        self._has_tokenizer = vocab.tokenizer is not None
        # As tokens are stored, Ġ and ▁ are a space, Ċ a line end, and Âł a no-break space.
        tokens = "\0".join(filter(None, vocab)).replace("Âł", " ") if vocab.tokenizer else ""
        self._tokens_span_words = re.search("[A-Za-z][ Ġ▁]", tokens) is not None
        apart, joined = (split_texts(vocab, texts).ids for texts in (["a", "\n", "a"], ["a\na"]))
        mixed = re.search(r"[\nĊ](?:(?<=[^\0\sĠ▁Ċčĉ].)|[^\0\sĠ▁Ċčĉ])", tokens, re.DOTALL)
        self._line_ends_stand_alone = np.array_equal(apart, joined) and not mixed

    def of(self, batch: Documents) -> list[str]:
        if not self._has_tokenizer:
            return []
        texts = self._of_text(batch.as_written) if batch.as_written else []
        for each in batch.each:
            if each.rendered is not None:
                texts += each.parts
            elif each.parts[1:] and not each.chat:
                texts.append("".join(each.parts))
        if self._tokens_span_words:
            return texts
        return [self._MIDDLE_OF_A_LINE.sub("", text) for text in texts]

    def _of_text(self, written: str) -> list[str]:
        # Python turns CRLF into LF as it reads text, and other programs do not.
        texts = [written, written.replace("\r\n", "\n")] if "\r\n" in written else [written]
        # A program that reads line by line may leave each line's end on it.
        lines = {line for text in texts for line in re.findall(r".*\n", text)}
        if not self._line_ends_stand_alone:
            return [*texts, *lines]
        stretches = [each for text in texts for each in self._BARE_LINE_END.split(text)]
        line_ends = ["\n"] * (len(stretches) - len(texts))
        padded = [line for line in lines if not line[-2:-1].strip()]
        return [each for each in stretches if "\n" in each] + line_ends[:_ENOUGH_TO_KEEP] + padded


def _add_documents(batch: Documents, counts: CorpusCounts) -> None:
    # Without a template, nothing joins the messages of a chat.
    counts.documents += sum(len(each.texts) if each.chat else 1 for each in batch.each)
    if len(counts.sample) < _SAMPLE_MOST:
        some = batch.each[: max(_SAMPLE_FIRST - len(counts.sample), _SAMPLE_LATER)]
        texts = [batch.as_written, *(text for each in some for text in each.texts)]
        counts.sample += filter(None, map(_start_of, texts))
    if len(counts.first_words) < _MOST_FIRST_WORDS:
        starts = (part[:_LONGEST_WORD].split()[:1] for each in batch.each for part in each.parts)
        counts.first_words.update(*starts)


def _start_of(text: str) -> str:
    """It ends where a word does, or else its last tokens would not be the corpus's."""
    if len(text) <= _SAMPLE_CHARACTERS:
        return text
    found = re.match(r"(?s).*\S(?= \S|\r?\n)", text[:_SAMPLE_CHARACTERS])
    return found[0] if found else ""
