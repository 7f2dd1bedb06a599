"""The local Hugging Face cache, read directly: huggingface_hub is slow to import.

The layout is the documented one: `refs/REVISION` holds a commit, and `snapshots/COMMIT/` its files.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

COMMIT = r"[0-9a-f]{40}"


def is_offline() -> bool:
    value = os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE") or ""
    return value.upper() in ("1", "ON", "YES", "TRUE")


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def cache_root() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{caches}/huggingface"
    root = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return Path(os.path.expandvars(root or f"{home}/hub")).expanduser()


class CachedRepository:
    def __init__(self, repository: str) -> None:
        self._folder = cache_root() / f"models--{repository.replace('/', '--')}"

    def commit_of(self, revision: str) -> str | None:
        if re.fullmatch(COMMIT, revision):
            return revision
        with suppress(OSError, ValueError):
            commit = (self._folder / "refs" / revision).read_text().strip()
            return commit if re.fullmatch(COMMIT, commit) else None
        return None

    def snapshot(self, commit: str) -> Path:
        return self._folder / "snapshots" / commit

    def is_known_absent(self, commit: str, name: str) -> bool:
        return (self._folder / ".no_exist" / commit / name.lstrip("/")).exists()

    def listing(self, commit: str) -> list[str] | None:
        """Every file of the commit, cached or not. Only recent clients record this."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            tree = json.loads((self._folder / "trees" / f"{commit}.json").read_bytes())
            return list(tree["files"].keys()) if tree["format_version"] == 1 else None
        return None
