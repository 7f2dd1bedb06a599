"""`hf:ORG/NAME[/FILE][@REVISION]`: one commit of a model, from the local caches first."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions
from embcli.sources.folders import Folder, LocalFolder, stays_inside
from embcli.sources.hub import hub_cache
from embcli.sources.hub.hub_cache import CachedRepository
from embcli.sources.models import model, model_config, model_vocab
from embcli.storage.blob import Blob, FileBlob

if TYPE_CHECKING:
    from embcli.sources.hub.client import Listing
    from embcli.sources.hub.remote import Remote

PREFIX = "hf:"
_PATH = r"((?:\w[\w.-]{0,95}/)?\w[\w.-]{0,95})(?:/(.+\.(?:safetensors|gguf|bin|pth?|ckpt|json)))?"


class _Address(NamedTuple):
    repository: str
    weights: str | None  # a file, for a repository that has several
    revision: str


def read_hub_model(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    options.reject(("source_format", "member"), f"{source} is not a file")
    folder = HubFolder(source, options.no_cache, as_vocabulary)
    if folder.weights and not folder.has(folder.weights):
        raise EmbcliError(f"{source}: the model has no such file", "Check the name on its page.")
    return model.read_model(folder, options, as_vocabulary, folder.weights)


def _parse(source: str) -> _Address:
    path, has_revision, revision = source.removeprefix(PREFIX).partition("@")
    found = re.fullmatch(_PATH, path, re.ASCII)
    inner = [*([revision] if has_revision else []), *([found[2]] if found and found[2] else [])]
    if not found or "--" in found[1] or not all(map(stays_inside, inner)):
        raise EmbcliError(
            f"{quoted(source, 200)} does not name a Hugging Face model",
            "Write hf:ORG/NAME or hf:ORG/NAME@REVISION, as in hf:google-bert/bert-base-uncased",
        )
    return _Address(found[1], found[2], revision or "main")


class HubFolder(Folder):
    def __init__(self, source: str, no_cache: bool = False, as_vocabulary: bool = False) -> None:
        self.name, self._no_cache, self._as_vocabulary = source, no_cache, as_vocabulary
        self._repository, self.weights, revision = _parse(source)
        self._cache = CachedRepository(self._repository)
        self._listing: Listing | None = None
        commit = self._cache.commit_of(revision)
        if commit is None or not self._is_worth_pinning(commit):
            self._listing = self._ask_for_listing(revision)
            commit = self._listing.commit
        self.commit = commit
        self._snapshot = LocalFolder(self._cache.snapshot(commit))

    @cached_property
    def names(self) -> Collection[str]:
        return [name for name in self._all_names if "/" not in name]

    def has(self, name: str) -> bool:
        return self._snapshot.has(name) or name in self._all_names

    def is_at_hand(self, name: str) -> bool:
        if self._snapshot.has(name):
            return True
        return self.has(name) and any(map(self._remote(name).holds, ("file", "header")))

    def can_read(self, name: str) -> bool:
        if not self.has(name):
            return False
        if hub_cache.is_offline() and not self.is_at_hand(name):
            warn(f"going on without {name}: it is not cached, and HF_HUB_OFFLINE is set", self.name)
            return False
        return True

    def open(self, name: str) -> Blob:
        if self._snapshot.has(name):
            return self.open_whole(name)
        from embcli.sources.hub.remote import RemoteFile

        remote = self._remote(name)
        if name.endswith((".safetensors", ".gguf")):
            return RemoteFile(remote)
        if not remote.holds("file") and not hub_cache.is_offline():
            note(f"downloading all of {name}: torch weights are not read row by row", self.name)
        return remote.whole()

    def open_whole(self, name: str) -> Blob:
        if self._snapshot.has(name):
            # If the cached copy cannot be read, the hub's own will do.
            with suppress(OSError):
                return FileBlob.open(self._snapshot.path / name, self.path_of(name))
        return self._remote(name).whole(limits.JSON_BYTES)

    def path_of(self, name: str) -> str:
        return f"{PREFIX}{self._repository}/{name}{''.join(self.name.partition('@')[1:])}"

    def for_transformers(self) -> tuple[str, str | None]:
        return self._repository, self.commit

    def _remote(self, name: str) -> "Remote":
        from embcli.sources.hub.client import file_url
        from embcli.sources.hub.remote import Remote

        url = file_url(self._repository, self.commit, name)
        return Remote(url, self.path_of(name), self._no_cache)

    def _ask_for_listing(self, revision: str) -> "Listing":
        from embcli.sources.hub.listing import listing_of

        return listing_of(self._repository, revision, self.weights, self._no_cache)

    def _is_worth_pinning(self, commit: str) -> bool:
        """A snapshot without what is wanted saves no request, and may be out of date."""
        snapshot = LocalFolder(self._cache.snapshot(commit))
        if self.weights:
            return snapshot.has(self.weights)
        if self._as_vocabulary and model_vocab.has_vocabulary(snapshot):
            return True
        return snapshot.path.is_dir() and bool(model.weights_in(snapshot))

    @cached_property
    def _all_names(self) -> frozenset[str]:
        if self._listing:
            return frozenset(self._listing.names)
        if (recorded := self._cache.listing(self.commit)) is not None:
            return frozenset(filter(stays_inside, recorded))
        if not self._looks_complete():
            try:
                return frozenset(self._ask_for_listing(self.commit).names)
            except EmbcliError:
                warn("the cached copy may lack files, and the hub cannot be asked", self.name)
        return frozenset([*self._snapshot.names, *model.shards_in(self._snapshot)])

    def _looks_complete(self) -> bool:
        """Older clients record no listing, so go by the files that the cached ones call for."""
        snapshot = self._snapshot

        def is_settled(name: str) -> bool:
            return snapshot.has(name) or self._cache.is_known_absent(self.commit, name)

        if not is_settled(model.CONFIG) and not self._as_vocabulary:
            return all(name.endswith(".gguf") for name in model.weights_in(snapshot))
        if snapshot.has("tokenizer.json"):
            return True
        if model_vocab.has_vocabulary(snapshot):
            has_merges = is_settled("merges.txt") or not snapshot.has("vocab.json")
            return has_merges and is_settled("tokenizer_config.json")
        has_tokens = model_config.vocabulary_sizes(snapshot.read_settings(model.CONFIG))
        return is_settled("tokenizer.json") or not has_tokens
