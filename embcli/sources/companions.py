"""Vocabulary files that by convention belong to the table beside them. Using one gives a note."""

from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath

from embcli.core.contents import Contents
from embcli.core.messages import option
from embcli.core.notices import Listener, Notice, announce, listening, note, warn
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats import registry
from embcli.sources.folders import Folder

_SHEETS = ("tsv", "numbers", "projector")


class _Withheld(Listener):
    """Holds back a companion's notices, which matter only if the companion is used."""

    def __init__(self) -> None:
        self.notices: list[Notice] = []

    def hear(self, notice: Notice) -> None:
        self.notices.append(notice)


def with_companions(
    contents: Contents, folder: Folder, name: str, options: OpenOptions, as_vocabulary: bool
) -> Contents:
    if not contents.tensors:
        return _with_tokenizer_files(contents, folder, name, options, as_vocabulary)
    for companion, format_name in _vocabulary_names(contents, PurePosixPath(name)):
        if folder.can_read(companion):
            return _with_vocabulary(contents, folder, companion, format_name, options)
    return contents


def _vocabulary_names(contents: Contents, path: PurePosixPath) -> list[tuple[str, str]]:
    """Each name that this file's vocabulary may have, with its format."""
    stems = (path.name, path.stem)
    if contents.format == "npy":
        kinds = (("txt", "token-list"), ("json", "vocab-json"))
        return [(f"{stem}.vocab.{suffix}", kind) for stem in stems for suffix, kind in kinds]
    if contents.format in _SHEETS:
        names = [f"{stem}.metadata.tsv" for stem in stems]
        if path.name.endswith("tensors.tsv"):
            names.append(path.name.removesuffix("tensors.tsv") + "metadata.tsv")
        return [(name, "projector-metadata") for name in names]
    if contents.format == "torch" and any("embed_tokens" in name for name in contents.tensors):
        return [("dict.txt", "fairseq")]
    return []


def _with_vocabulary(
    contents: Contents, folder: Folder, name: str, format_name: str, options: OpenOptions
) -> Contents:
    path = folder.path_of(name)

    def read_vocab(rows: int | None) -> Vocab:
        own = contents.read_vocab(rows)
        if len(own):
            return own
        reader = registry.by_name(format_name)
        reading = OpenOptions(encoding=options.encoding, no_cache=options.no_cache)
        with listening(withheld := _Withheld()):
            vocab = reader.read(folder.open(name), reading).read_vocab(rows)
        if rows is None:
            return vocab
        if len(vocab) == rows:
            for notice in withheld.notices:
                announce(notice)
            note(f"using the tokens in {path}; {option('vocab')} names another file")
            return vocab
        # Probably left by another table. Its tokens would label the wrong rows.
        sizes = f"{counted(len(vocab), 'token')} for {counted(rows, 'row')}"
        warn(f"not used, as it has {sizes}; pass it as {option('vocab')} to use it anyway", path)
        return own

    return replace(contents, read_vocab=cache(read_vocab))


def _with_tokenizer_files(
    contents: Contents, folder: Folder, name: str, options: OpenOptions, as_vocabulary: bool
) -> Contents:
    """Read vocab.json or vocab.txt as a tokenizer, if the tokenizer's other file is beside it."""
    if name == "vocab.json" and contents.format == "vocab-json":
        other = "merges.txt"
    elif name == "vocab.txt" and as_vocabulary and not options.source_format:
        other = "tokenizer_config.json"
    else:
        return contents
    if options.encoding or not folder.can_read(other):
        return contents
    from embcli.sources.models.model import CONFIG
    from embcli.sources.models.model_vocab import read_model_vocab

    def read_vocab(rows: int | None) -> Vocab:
        note(f"read as a tokenizer, with the {other} beside it", folder.path_of(name))
        return read_model_vocab(folder, folder.read_settings(CONFIG), options, rows, name)

    return replace(contents, read_vocab=cache(read_vocab))
