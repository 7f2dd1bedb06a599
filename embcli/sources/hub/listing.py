"""Which commit a revision names, and which files it has."""

import json
import re
from contextlib import suppress
from functools import partial
from typing import IO

from embcli.core.notices import warn
from embcli.formats.text.decoding import parse_json
from embcli.sources.folders import UnavailableError
from embcli.sources.hub.client import (
    Listing,
    RefusedError,
    UnreachableError,
    commit_holding,
    fetch_listing,
    fetch_small,
    file_url,
)
from embcli.sources.hub.hub_cache import COMMIT, endpoint
from embcli.sources.models import model, vocab_files
from embcli.sources.models.shards import shard_homes
from embcli.storage.cache import cached, entry_path

_LESSER_FILES = (
    *vocab_files.NAMES,
    vocab_files.MERGES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "preprocessor_config.json",
)


def listing_of(repository: str, revision: str, weights: str | None, no_cache: bool) -> Listing:
    """A branch may move, so the hub is asked each time. Its last answer serves when offline."""
    fetch = partial(_fetch, repository, revision, weights)
    if no_cache:
        return fetch()
    key = f"{endpoint()} {repository} {revision} {weights}"
    fresh: Listing | None = None

    def write(out: IO[bytes]) -> None:
        out.write(json.dumps(fresh or fetch()).encode())

    def kept() -> Listing:
        entry = cached("hub-listing", f"hf:{repository}@{revision}", key, write)
        return Listing(*json.loads(entry.read(0, entry.size)))

    if re.fullmatch(COMMIT, revision):
        return kept()
    path = entry_path("hub-listing", key)
    try:
        fresh = fetch()
    except (UnavailableError, UnreachableError) as error:
        if not path.exists():
            raise
        if isinstance(error, UnreachableError):
            warn(f"{error.cause}; using the commit that was last seen")
        return kept()
    if kept() != fresh:
        with suppress(OSError):
            path.unlink()
            kept()
    return fresh


def _fetch(repository: str, revision: str, weights: str | None) -> Listing:
    name = f"hf:{repository}" + ("" if revision == "main" else f"@{revision}")
    try:
        return fetch_listing(repository, revision, name)
    except RefusedError:
        return _probe(repository, revision, weights, name)


def _probe(repository: str, revision: str, weights: str | None, name: str) -> Listing:
    """Some mirrors serve files but no list of them, so ask for each of the usual names."""
    found = []
    for file in (model.CONFIG, *([weights] if weights else model.USUAL_WEIGHTS)):
        if commit := commit_holding(file_url(repository, revision, file), name):
            revision = commit
            found.append(file)
    if not found:
        raise RefusedError(name, 404)
    url = partial(file_url, repository, revision)
    for index in [file for file in found if file.endswith(model.INDEX_SUFFIX)]:
        path = f"{name}/{index}"
        found += sorted(
            {*shard_homes(parse_json(fetch_small(url(index), path), path), path).values()}
        )
    return Listing(revision, found + [f for f in _LESSER_FILES if commit_holding(url(f), name)])
