"""Which commit a revision names, and which files it has."""

import json
import re
from contextlib import suppress
from functools import partial
from typing import IO, NamedTuple
from urllib.parse import quote

from embcli.core.notices import warn
from embcli.sources.folders import UnavailableError, stays_inside
from embcli.sources.hub.client import ApiRequest, RefusedError, commit_holding, file_url
from embcli.sources.hub.hub_cache import COMMIT, endpoint
from embcli.sources.models import model
from embcli.sources.remote.download import ServerError, UnreachableError
from embcli.storage.cache import cached, entry_path

_MOST_PAGES = 1000  # of a thousand names each


class HubListing(NamedTuple):
    commit: str
    names: list[str]
    # For a hub that gives no listing: the names that it was asked for. It may have others.
    asked: list[str] | None = None


def listing_of(repository: str, revision: str, path: str, no_cache: bool) -> HubListing:
    """A branch may move, so the hub is asked each time. Offline, its last answer is used.

    `path` is the file or folder that is wanted, which matters to a mirror that has no listing.
    """
    fetch = partial(_fetch, repository, revision, path, no_cache)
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


def _fetch(repository: str, revision: str, path: str, no_cache: bool) -> HubListing:
    name = f"hf:{repository}" + ("" if revision == "main" else f"@{revision}")
    api = f"{endpoint()}/api/models/{repository}"
    commit, names, failure = None, [], None
    try:
        about = ApiRequest(f"{api}/revision/{quote(revision, safe='')}", name).json()
        with suppress(KeyError, TypeError):
            commit = about["sha"] if re.fullmatch(COMMIT, about["sha"]) else None
            names = [str(sibling["rfilename"]) for sibling in about["siblings"]] if commit else []
        if commit:
            # `siblings` may be cut short, so it is the listing only where there is no tree.
            names = _tree(f"{api}/tree/{commit}", name, no_cache) or names
            if names:
                return HubListing(commit, list(filter(stays_inside, names)))
    except (RefusedError, ServerError) as error:
        failure = error
    listing = _probe(repository, commit or revision, path, name, list(filter(stays_inside, names)))
    if not listing.names:
        raise failure or RefusedError(name, 404)
    return listing


def _tree(url: str, name: str, no_cache: bool) -> list[str]:
    """Every file of a commit, page by page. Empty if the server has no such API."""

    def write(out: IO[bytes]) -> None:
        names: list[str] = []
        query: str | None = "recursive=true"
        for page in range(_MOST_PAGES):
            request = ApiRequest(f"{url}?{query}", name)
            try:
                names += [str(each["path"]) for each in request.json() if each["type"] == "file"]
            except (RefusedError, KeyError, TypeError):
                if page:
                    break
                request.next_query = None
            if not (query := request.next_query):
                out.write(json.dumps(names).encode())
                return
        raise ServerError(f"the list of the files of {name} has no end", "Try again.")

    saved = cached("hub-listing", name, None if no_cache else url, write)
    return list(json.loads(saved.read(0, saved.size)))


def _probe(repository: str, revision: str, path: str, name: str, known: list[str]) -> HubListing:
    """Files can be fetched while no list of them can, so ask for each of the usual names."""
    found, asked = [*known], [*known]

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
    return HubListing(revision, found, asked)


def mirror_has(repository: str, commit: str, file: str, no_cache: bool) -> bool:
    """Ask a mirror with no listing about one file. A commit never changes, so keep the answer."""
    url, name = file_url(repository, commit, file), f"hf:{repository}/{file}"

    def write(out: IO[bytes]) -> None:
        out.write(b"1" if commit_holding(url, name) else b"0")

    return cached("hub-listing", name, None if no_cache else url, write).read(0, 1) == b"1"
