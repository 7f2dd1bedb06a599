"""An adapter's folder as a source: its own files, and the base model that it needs."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.sources.adapters.overlay import Overlay
from embcli.sources.adapters.recipes import Recipes
from embcli.sources.adapters.settings import AdapterSettings
from embcli.sources.files import read_blob
from embcli.sources.folders import Folder, LocalFolder, UnavailableError
from embcli.sources.models import model
from embcli.sources.models.model_vocab import has_vocabulary, read_model_vocab
from embcli.sources.schemes import read_contents, with_decoded_weights
from embcli.storage.blob import Blob

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_NO_BASE = ""
_HUB = "hf:"
_HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"


def read_adapter(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None:
    if not folder.has(CONFIG):
        return None
    weights = next(filter(folder.has, WEIGHTS), None)
    if _has_weights(folder) and (weights is None or (as_vocabulary and has_vocabulary(folder))):
        return None
    settings = AdapterSettings(folder.read_settings(CONFIG), folder.path_of(CONFIG))
    if weights is None:
        raise EmbcliError(
            f"{folder.name} has an {CONFIG}, but no {WEIGHTS[0]}",
            "Get the adapter's weights, and put them in that folder.",
        )
    tensors = read_blob(folder.open(weights), options).tensors
    if not tensors:
        raise EmbcliError(
            f"{folder.path_of(weights)} holds no tensors",
            "Save the adapter again, or get it again.",
        )
    base = _open_base(folder, settings, options)
    overlay = Overlay(tensors, Recipes(folder.name, settings, options.no_cache), base)
    adapted = overlay.contents()

    def read_vocab(rows: int | None) -> Vocab:
        if has_vocabulary(folder):
            return read_model_vocab(folder, adapted.config, options, rows)
        if isinstance(base, UnavailableError):
            note(f"it has no tokenizer; {option('base', 'SOURCE')} gives the base's", folder.name)
        return adapted.read_vocab(rows)

    return replace(adapted, read_vocab=cache(read_vocab), folder=AdapterFolder(folder, overlay))


def _open_base(
    folder: Folder, settings: AdapterSettings, options: OpenOptions
) -> Contents | UnavailableError:
    """A missing base is no error yet, because the adapter may hold all that is needed."""
    base_options = OpenOptions(no_cache=options.no_cache)
    if options.base:
        return _read_base(str(options.base), base_options)
    # On the hub, transformers goes by the adapter's settings. The weights beside it are often the
    # merged ones, to which it must not be applied again.
    names_another = folder.name.startswith(_HUB) and settings.base_name and options.base != _NO_BASE
    if _has_weights(folder) and not names_another:
        return _own_model(folder, base_options)
    name, fix = settings.base_name, f"Name it with {option('base', 'SOURCE')}."
    source = name and options.base != _NO_BASE and _where_is(name, folder, settings)
    if not source:
        if name and re.fullmatch(_HUB_NAME, name):
            fix = f"To fetch it from the hub, add {option('base', _on_hub(name, settings))}."
            fix += f" {option('base')} also takes a folder."
        which = f"its base, {quoted(name, 200)}, is not here" if name else "it names no base"
        return UnavailableError(f"{folder.name} is an adapter that needs its base: {which}", fix)
    try:
        # If this base is an adapter too, it is given no base, so a chain cannot lead back here.
        return _read_base(source, replace(base_options, base=_NO_BASE))
    except EmbcliError as error:
        warn(f"going on without its base: {error.cause}", folder.name)
        return UnavailableError(
            f"{folder.name} is an adapter that needs its base, {visible(source)}",
            f"Name another copy of it with {option('base', 'SOURCE')}. {error.fix or ''}".strip(),
        )


def _where_is(name: str, folder: Folder, settings: AdapterSettings) -> str | None:
    """A local adapter never leads to the network, and a remote one never to local files."""
    if isinstance(folder, LocalFolder):
        # peft reads a relative path from the folder in which training ran: here, or above it.
        for start in (Path(), *folder.path.resolve().parents[:3]):
            if LocalFolder(start / name).has(model.CONFIG):
                return str((start / name).absolute())
    elif folder.name.startswith(_HUB) and re.fullmatch(_HUB_NAME, name):
        return _on_hub(name, settings)
    return None


def _has_weights(folder: Folder) -> bool:
    return any(map(folder.has, model.USUAL_WEIGHTS))


def _own_model(folder: Folder, options: OpenOptions) -> Contents:
    return with_decoded_weights(model.read_model(folder, options, as_vocabulary=False))


def _on_hub(name: str, settings: AdapterSettings) -> str:
    revision = settings.base_revision
    return f"{_HUB}{name}@{visible(revision)}" if revision else f"{_HUB}{name}"


def _read_base(name: str, options: OpenOptions) -> Contents:
    base = read_contents(name, options)
    if isinstance(base.folder, AdapterFolder) and _has_weights(base.folder.own):
        # An adapter that was saved into the base is no part of it.
        return _own_model(base.folder.own, OpenOptions(no_cache=options.no_cache))
    if not base.tensors:
        raise EmbcliError(f"{name} holds no weights, so it is no base", "Name a model.")
    return base


TOKENIZER_FILES = r"tokenizer.*|special_tokens_map\.json|added_tokens\.json|chat_template\..*"


class AdapterFolder(Folder):
    """The adapter's files, and those of the base's settings that the adapter does not replace."""

    def __init__(self, own: Folder, overlay: Overlay) -> None:
        self.name, self.own, self.base = own.name, own, overlay.base.folder
        self.overlay = overlay

    @cached_property
    def names(self) -> Collection[str]:
        inherited = filter(self._inherits, self.base.names if self.base else ())
        return sorted({*self.own.names, *inherited})

    @property
    def subfolder_names(self) -> Collection[str]:
        return self.own.subfolder_names

    @property
    def own_name(self) -> str:
        return self.own.own_name

    @property
    def has_listing(self) -> bool:
        return self.own.has_listing

    @property
    def doubts(self) -> Collection[str]:
        return [*self.own.doubts, *(self.base.doubts if self.base else ())]

    def subfolder(self, name: str) -> Folder:
        return self.own.subfolder(name)

    def parent(self) -> Folder | None:
        return self.own.parent()

    def has(self, name: str) -> bool:
        return self._holding(name).has(name)

    def is_available_offline(self, name: str) -> bool:
        return self._holding(name).is_available_offline(name)

    def can_read(self, name: str) -> bool:
        return self._holding(name).can_read(name)

    def _open(self, name: str) -> Blob:
        return self._holding(name).open(name)

    def open_whole(self, name: str) -> Blob:
        return self._holding(name).open_whole(name)

    def path_of(self, name: str) -> str:
        return self._holding(name).path_of(name)

    def for_transformers(self) -> tuple[str, str | None]:
        # transformers would load whichever base the adapter names, unchecked and over the network.
        raise EmbcliError(
            f"{self.name} is an adapter, and embcli runs only whole models",
            "Merge it with `embcli edit ADAPTER -o FOLDER`, and name that folder.",
        )

    def _holding(self, name: str) -> Folder:
        return self.base if self.base and self._inherits(name) else self.own

    def _inherits(self, name: str) -> bool:
        is_of_tokenizer = re.fullmatch(TOKENIZER_FILES, name) and not has_vocabulary(self.own)
        if not self.base or not (name == "generation_config.json" or is_of_tokenizer):
            return False
        return not self.own.has(name) and self.base.has(name)
