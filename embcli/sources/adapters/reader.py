"""An adapter's folder as a source: its own files, and the base model that it needs."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.sources.adapters.folder import AdapterFolder
from embcli.sources.adapters.overlay import overlay
from embcli.sources.adapters.recipes import Recipes
from embcli.sources.adapters.settings import AdapterSettings
from embcli.sources.files import read_blob
from embcli.sources.folders import Folder, LocalFolder, UnavailableError
from embcli.sources.models import model
from embcli.sources.models.model_vocab import has_vocabulary, read_model_vocab
from embcli.sources.schemes import read_contents, with_decoded_weights

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_NO_BASE = ""
_HUB = "hf:"
_HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"


def read_adapter(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None:
    if not folder.has(CONFIG):
        return None
    settings = AdapterSettings(folder.read_settings(CONFIG), folder.path_of(CONFIG))
    weights = next(filter(folder.has, WEIGHTS), None)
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
    adapted = overlay(tensors, Recipes(folder.name, settings, options.no_cache), base)

    def read_vocab(rows: int | None) -> Vocab:
        if has_vocabulary(folder):
            return read_model_vocab(folder, adapted.config, options, rows)
        if isinstance(base, UnavailableError):
            note(f"it has no tokenizer; {option('base', 'SOURCE')} gives the base's", folder.name)
        return adapted.read_vocab(rows)

    return replace(
        adapted, read_vocab=cache(read_vocab), folder=AdapterFolder(folder, adapted.folder)
    )


def warn_of_adapter(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> None:
    """A whole model beside an adapter may be its base, or may have the adapter merged in."""
    if not as_vocabulary and any(map(folder.has, WEIGHTS)):
        warn(
            "reading the model's own weights, without the adapter beside them. transformers would "
            f"apply it; for that, name {visible(folder.path_of(CONFIG))}",
            folder.name,
        )


def _open_base(
    folder: Folder, settings: AdapterSettings, options: OpenOptions
) -> Contents | UnavailableError:
    """A missing base is no error yet, because the adapter may hold all that is needed."""
    base_options = OpenOptions(no_cache=options.no_cache)
    if options.base:
        return _as_base(read_contents(str(options.base), base_options), str(options.base))
    if _has_weights(folder):
        return with_decoded_weights(model.read_model(folder, base_options, as_vocabulary=False))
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
        return _as_base(read_contents(source, replace(base_options, base=_NO_BASE)), source)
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


def _on_hub(name: str, settings: AdapterSettings) -> str:
    revision = settings.base_revision
    return f"{_HUB}{name}@{visible(revision)}" if revision else f"{_HUB}{name}"


def _as_base(base: Contents, name: str) -> Contents:
    if not base.tensors:
        raise EmbcliError(f"{name} holds no weights, so it is no base", "Name a model.")
    return base
