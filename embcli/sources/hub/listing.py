"""Which commit a revision names, and which files it has."""

import json
import re
from contextlib import suppress
from functools import partial
from typing import IO

from embcli.core.notices import warn
from embcli.sources.folders import UnavailableError
from embcli.sources.hub.client import (
    HubListing,
    RefusedError,
    commit_holding,
    fetch_listing,
    file_url,
)
from embcli.sources.hub.hub_cache import COMMIT, endpoint
from embcli.sources.models import model
from embcli.sources.remote.download import UnreachableError
from embcli.storage.cache import cached, entry_path


def listing_of(repository: str, revision: str, path: str, no_cache: bool) -> HubListing:
    """A branch may move, so the hub is asked each time. Offline, its last answer is used.

    `path` is the file or folder that is wanted, which matters to a mirror that has no listing.
    """
    fetch = partial(_fetch, repository, revision, path)
    if no_cache:
        return fetch()
    key = f"{endpoint()} {repository} {revision} {path}"
    fresh: HubListing | None = None

    def write(out: IO[bytes]) -> None:
        out.write(json.dumps(fresh or fetch()).encode())

    def kept() -> HubListing:
        saved = cached("hub-listing", f"hf:{repository}@{revision}", key, write)
        return HubListing(*json.loads(saved.read(0, saved.size)))

    if re.fullmatch(COMMIT, revision):
        return kept()
    entry = entry_path("hub-listing", key)
    try:
        fresh = fetch()
    except (UnavailableError, UnreachableError) as error:
        if not entry.exists():
            raise
        if isinstance(error, UnreachableError):
            warn(f"{error.cause}; using the commit that was last seen")
        return kept()
    if kept() != fresh:
        with suppress(OSError):
            entry.unlink()
            kept()
    return fresh


def _fetch(repository: str, revision: str, path: str) -> HubListing:
    name = f"hf:{repository}" + ("" if revision == "main" else f"@{revision}")
    try:
        return fetch_listing(repository, revision, name)
    except RefusedError:
        return _probe(repository, revision, path, name)


def _probe(repository: str, revision: str, path: str, name: str) -> HubListing:
    """Some mirrors serve files but no list of them, so ask for each of the usual names."""
    found: list[str] = []
    asked: list[str] = []

    def ask(file: str) -> bool:
        nonlocal revision
        if file not in asked:
            asked.append(file)
            if commit := commit_holding(file_url(repository, revision, file), name):
                revision = commit
                found.append(file)
        return file in found

    folder = path.rpartition("/")[0] if path and ask(path) else path
    for file in model.USUAL_FILES:
        ask(f"{folder}/{file}" if folder else file)
    if not found:
        raise RefusedError(name, 404)
    return HubListing(revision, found, asked)


def mirror_has(repository: str, commit: str, file: str, no_cache: bool) -> bool:
    """Ask a mirror with no listing about one file. A commit never changes, so keep the answer."""
    url, name = file_url(repository, commit, file), f"hf:{repository}/{file}"

    def write(out: IO[bytes]) -> None:
        out.write(b"1" if commit_holding(url, name) else b"0")

    try:
        return cached("hub-listing", name, None if no_cache else url, write).read(0, 1) == b"1"
    except UnavailableError:
        return False
