"""One commit of a repository on the hub: which files it has, and which of them are cached."""

import os
import re
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.notices import warn
from embcli.sources.folders import LocalFolder, UnavailableError, stays_inside
from embcli.sources.hub.hub_cache import CachedRepository, is_offline
from embcli.sources.models import model, model_config, model_vocab

if TYPE_CHECKING:
    from embcli.sources.hub.listing import HubListing

PREFIX = "hf:"


class Address(NamedTuple):
    repository: str
    path: str  # a file or a folder in it, or "" for its top
    revision: str | None

    @classmethod
    def parse(cls, source: str) -> "Address":
        name, has_revision, revision = source.removeprefix(PREFIX).partition("@")
        pattern = r"((?:\w[\w.-]{0,95}/)?\w[\w.-]{0,95})(?:/(.+))?"
        found = re.fullmatch(pattern, name.removesuffix("/"), re.ASCII)
        inner = [*([revision] if has_revision else []), *([found[2]] if found and found[2] else [])]
        if not found or "--" in found[1] or not all(map(stays_inside, inner)):
            raise EmbcliError(
                f"{quoted(source, 200)} does not name a Hugging Face model",
                "Write hf:ORG/NAME or hf:ORG/NAME@REVISION, as in hf:google-bert/bert-base-uncased",
            )
        return cls(found[1], found[2] or "", revision or None)

    def __str__(self) -> str:
        path = f"/{self.path}" if self.path else ""
        revision = f"@{self.revision}" if self.revision else ""
        return f"{PREFIX}{self.repository}{path}{revision}"


class _Snapshot(LocalFolder):
    """A commit in the hub's local cache. A file that cannot be read here is simply not cached."""

    def has(self, name: str) -> bool:
        return os.path.isfile(self.path / name)  # noqa: PTH113 - never raises

    def subfolder(self, name: str) -> LocalFolder:
        return _Snapshot(self.path / name)


class Repository:
    """Paths are from the top of the repository. `snapshot` is its copy in the hub's local cache."""

    def __init__(self, address: Address, no_cache: bool, as_vocabulary: bool) -> None:
        self.address, self.no_cache, self._as_vocabulary = address, no_cache, as_vocabulary
        self._cache = CachedRepository(address.repository)
        self._listing: HubListing | None = None
        self._probed: dict[str, bool] = {}
        self.doubts: list[str] = []  # see Folder.doubts
        revision = address.revision or "main"
        commit = self._cache.commit_of(revision)
        if commit is None or not self._has_what_is_wanted(commit):
            commit = self._ask_for_listing(revision).commit
        self.commit = commit
        self.snapshot = _Snapshot(self._cache.snapshot(commit))

    def has(self, path: str) -> bool:
        if self.snapshot.has(path) or path in self.paths:
            return True
        asked = self._listing.asked if self._listing else None
        if asked is None or path in asked:
            return False
        if path not in self._probed:
            from embcli.sources.hub.listing import mirror_has

            name = self.address.repository
            try:
                self._probed[path] = mirror_has(name, self.commit, path, self.no_cache)
            except UnavailableError:
                self._probed[path] = False
                self.doubts.append(f"HF_HUB_OFFLINE is set, and {path} may exist")
        return self._probed[path]

    def complete_listing(self) -> bool:
        """Make `paths` hold every file, and say whether that could be done.

        A cached copy may hold only what one program loaded. Offline, it stands for the model.
        """
        if self._listing is None and self._cache.listing(self.commit) is None and not is_offline():
            try:
                self.paths = frozenset(self._ask_for_listing(self.commit).names) | self.paths
            except EmbcliError as error:
                fix = f"{error.fix} To use only the cached files, set HF_HUB_OFFLINE=1."
                raise EmbcliError(error.cause, fix) from None
        return self._listing is None or self._listing.asked is None

    @cached_property
    def paths(self) -> frozenset[str]:
        """Every file that is known to be in the commit."""
        if self._listing:
            return frozenset(self._listing.names)
        if (recorded := self._cache.listing(self.commit)) is not None:
            return frozenset(filter(stays_inside, recorded))
        path = self.address.path
        folder = path.rpartition("/")[0] if self.snapshot.has(path) else path
        if not self._looks_complete(folder):
            try:
                return frozenset(self._ask_for_listing(self.commit).names)
            except EmbcliError:
                message = "the cached copy may lack files, and the hub cannot be asked"
                self.doubts.append(message)
                warn(message, str(self.address))
        top, prefix = self.snapshot.path, f"{folder}/" if folder else ""
        cached = [file.relative_to(top).as_posix() for file in top.rglob("*") if file.is_file()]
        shards = model.shards_in(self.snapshot.subfolder(folder))
        return frozenset([*cached, *(prefix + shard for shard in shards)])

    def _ask_for_listing(self, revision: str) -> "HubListing":
        from embcli.sources.hub.listing import listing_of

        repository, path, _ = self.address
        self._listing = listing_of(repository, revision, path, self.no_cache)
        return self._listing

    def _has_what_is_wanted(self, commit: str) -> bool:
        """Whether the cached commit has the files needed. If not, the newest commit is better."""
        snapshot = _Snapshot(self._cache.snapshot(commit))
        if snapshot.has(self.address.path):
            return True
        folder = snapshot.subfolder(self.address.path)
        if self._as_vocabulary and model_vocab.has_vocabulary(folder):
            return True
        if model.weights_in(folder):
            return True
        from embcli.sources.frameworks import USUAL_FILES

        # Online, the model's own weights are better than an export that happens to be cached.
        return is_offline() and any(map(folder.has, USUAL_FILES))

    def _looks_complete(self, path: str) -> bool:
        """Older clients record no listing, so check for the files that the cached ones need."""
        folder = self.snapshot.subfolder(path)

        def is_known(name: str) -> bool:
            """Whether the cache has the file, or records that the commit has no such file."""
            return folder.has(name) or self._cache.is_known_absent(self.commit, f"{path}/{name}")

        if not is_known(model.CONFIG) and not self._as_vocabulary:
            weights = model.weights_in(folder)
            return bool(weights) and all(_is_whole_gguf(folder, name) for name in weights)
        if folder.has("tokenizer.json"):
            return True
        if model_vocab.has_vocabulary(folder):
            has_merges = is_known("merges.txt") or not folder.has("vocab.json")
            return has_merges and is_known("tokenizer_config.json")
        has_tokens = model_config.vocabulary_sizes(folder.read_settings(model.CONFIG))
        return is_known("tokenizer.json") or not has_tokens


def _is_whole_gguf(folder: LocalFolder, name: str) -> bool:
    split = re.fullmatch(r"(.*)-\d{5}(-of-(\d{5})\.gguf)", name)
    if not split:
        return name.endswith(".gguf")
    return all(folder.has(f"{split[1]}-{n + 1:05}{split[2]}") for n in range(int(split[3])))
