"""Files that by convention belong to the plain file beside them. Picking one up is always noted."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from embcli.core.contents import Contents
from embcli.core.messages import option
from embcli.core.notices import Listener, Notice, announce, listening, note, warn
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats import registry
from embcli.sources.files import open_blob

_SHEETS = ("tsv", "numbers", "projector")


class _Withheld(Listener):
    """What is said of a companion matters only if it turns out to be used."""

    def __init__(self) -> None:
        self.notices: list[Notice] = []

    def hear(self, notice: Notice) -> None:
        self.notices.append(notice)


def with_companions(
    contents: Contents, path: Path, options: OpenOptions, as_vocabulary: bool
) -> Contents:
    if not contents.tensors:
        return _with_tokenizer_files(contents, path, options, as_vocabulary)
    for name, format_name in _vocabulary_names(contents, path):
        if os.path.isfile(path.with_name(name)):  # noqa: PTH113 - never raises, even for a long name
            return _with_vocabulary(contents, path.with_name(name), format_name, options)
    return contents


def _vocabulary_names(contents: Contents, path: Path) -> list[tuple[str, str]]:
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
    contents: Contents, path: Path, format_name: str, options: OpenOptions
) -> Contents:
    def read_vocab(rows: int | None) -> Vocab:
        own = contents.read_vocab(rows)
        if len(own):
            return own
        reader = registry.by_name(format_name)
        reading = OpenOptions(encoding=options.encoding, no_cache=options.no_cache)
        with listening(withheld := _Withheld()):
            vocab = reader.read(open_blob(str(path)), reading).read_vocab(rows)
        if rows is None:
            return vocab
        if len(vocab) == rows:
            for notice in withheld.notices:
                announce(notice)
            note(f"using the tokens in {path}; {option('vocab')} names another file")
            return vocab
        # Probably left by another table. Its tokens would label the wrong rows.
        noun, fix = "token", f"pass it as {option('vocab')} to use it anyway"
        if format_name == "projector-metadata" and len(vocab) == rows + 1:
            noun, fix = "label", "one column takes no header, so remove any"
        sizes = f"{counted(len(vocab), noun)} for {counted(rows, 'row')}"
        warn(f"not used, as it has {sizes}; {fix}", str(path))
        return own

    return replace(contents, read_vocab=cache(read_vocab))


def _with_tokenizer_files(
    contents: Contents, path: Path, options: OpenOptions, as_vocabulary: bool
) -> Contents:
    """vocab.json is half of a tokenizer, and so is a vocab.txt that was given as one."""
    if path.name == "vocab.json" and contents.format == "vocab-json":
        other = path.with_name("merges.txt")
    elif path.name == "vocab.txt" and as_vocabulary and not options.source_format:
        other = path.with_name("tokenizer_config.json")
    else:
        return contents
    if options.encoding or not other.is_file():
        return contents
    from embcli.sources.folders import LocalFolder
    from embcli.sources.models.model import CONFIG
    from embcli.sources.models.model_vocab import read_model_vocab

    def read_vocab(rows: int | None) -> Vocab:
        folder = LocalFolder(path.parent)
        note(f"read as a tokenizer, with the {other.name} beside it", str(path))
        return read_model_vocab(folder, folder.read_settings(CONFIG), options, rows, path.name)

    return replace(contents, read_vocab=cache(read_vocab))
