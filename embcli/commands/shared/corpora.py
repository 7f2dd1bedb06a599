"""Open and count the corpora that `usage` and `edit` are given."""

import os
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from embcli.analysis.usage import CorpusCounts, count_corpus
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.core.wording import listed
from embcli.formats.datasets.documents import read_documents
from embcli.sources.archives import unpack
from embcli.sources.files import open_blob

FilesLike: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def file_names(files: FilesLike | None) -> list[str]:
    given = [files] if isinstance(files, str | os.PathLike) else files or []
    return [os.fspath(name) for name in given]


def count_corpora(
    vocab: Vocab,
    names: Sequence[str],
    field: str | None,
    options: OpenOptions,
    count_words: bool = False,
) -> CorpusCounts:
    """`options` holds the corpora's encoding and archive member."""

    def batches() -> Iterator[list[str]]:
        # All are opened first, so that a wrong name is reported before the long work.
        for file in [open_blob(name) for name in names]:
            try:
                yield from read_documents(unpack(file, options), field, options)
            except EmbcliError as error:
                raise error.renaming(encoding="data_encoding", member="data_member") from error

    counts = count_corpus(vocab, batches(), count_words)
    if not counts.tokens:
        verb = "holds" if len(names) == 1 else "hold"
        raise EmbcliError(f"{listed(names)} {verb} no text", "Give a corpus with documents in it.")
    return counts
