"""Requests to the Hugging Face hub. No other module touches the network.

huggingface_hub supplies the session, the token and the timeout. Its download functions are not
used: they fetch whole files only, and print. The session drops the token at a redirect to another
host. No message here quotes a library's error or a server's text, since either may hold the token.
"""

import os
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from embcli import __version__
from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.formats.text.decoding import parse_json
from embcli.sources.folders import UnavailableError, stays_inside
from embcli.sources.hub.hub_cache import COMMIT, cache_root, endpoint, is_offline

# Seconds before each new attempt. An attempt that brought some bytes starts the count again.
RETRY_DELAYS = (0.2, 0.8, 2.0)
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)
_SIGN_IN = "set HF_TOKEN or run `hf auth login`."


class UnreachableError(EmbcliError):
    """Every attempt failed, for a reason that may pass."""


class RefusedError(EmbcliError):
    """The server has no such address, or will not serve it, and gives no better reason."""

    def __init__(self, name: str, status: int) -> None:
        fault, fix = f"was refused by {_host()}", "Check HF_ENDPOINT."
        if status in (401, 403, 404):
            fault = f"was not found on {_host()}, or is private"
            fix = f"Check the name and any revision. For a private model, {_SIGN_IN}"
        super().__init__(f"{name} {fault} (HTTP {status})", fix)
        self.status = status


class _AttemptError(Exception):
    """One attempt failed. The message is embcli's own."""


class Listing(NamedTuple):
    commit: str
    names: list[str]
    # For a mirror that gives no listing: the names that it was asked for. It may have others.
    asked: list[str] | None = None


def fetch_listing(repository: str, revision: str, name: str) -> Listing:
    url = f"{endpoint()}/api/models/{repository}/revision/{quote(revision, safe='')}"
    body = fetch_small(url, name)
    try:
        answer = parse_json(body, name)
        names = [entry["rfilename"] for entry in answer["siblings"]]
        if not re.fullmatch(COMMIT, answer["sha"]):
            raise ValueError
        return Listing(answer["sha"], list(filter(stays_inside, names)))
    except (AttributeError, EmbcliError, KeyError, TypeError, ValueError):
        raise EmbcliError(
            f"{name}: {_host()} did not answer with a list of the model's files",
            "Check HF_ENDPOINT, and any proxy or sign-in page in the way.",
        ) from None


def fetch_small(url: str, name: str) -> bytes:
    body = bytearray()
    for chunk in Download(url, name):
        body += chunk
        limits.JSON_BYTES.check(len(body), name)
    return bytes(body)


def file_url(repository: str, revision: str, name: str) -> str:
    return f"{endpoint()}/{repository}/resolve/{quote(revision, safe='')}/{quote(name)}"


class Download:
    """Iterate for the bytes from `start` to `stop`, or to the end of the file if that is sooner.

    A dropped connection is resumed where it stopped. `size`, the whole file's, is set by the first
    answer unless it is given, and every answer must agree with it.
    """

    def __init__(
        self, url: str, name: str, start: int = 0, stop: int | None = None, size: int | None = None
    ) -> None:
        self._url, self._name, self._position, self._stop = url, name, start, stop
        self.size = size

    def __iter__(self) -> Iterator[bytes]:
        if is_offline():
            raise UnavailableError(
                f"{self._name} is not in the local caches, and HF_HUB_OFFLINE is set",
                "Unset HF_HUB_OFFLINE to fetch it.",
            )
        failures = 0
        while True:
            started_at = self._position
            try:
                yield from self._attempt()
                return
            except _AttemptError as error:
                failures = 1 if self._position > started_at else failures + 1
                if failures > len(RETRY_DELAYS):
                    raise UnreachableError(
                        f"cannot fetch {self._name} from {_host()}: {error}, {failures} times",
                        "Check the network and HF_ENDPOINT, and try again.",
                    ) from None
                time.sleep(RETRY_DELAYS[failures - 1])

    def _attempt(self) -> Iterator[bytes]:
        from huggingface_hub import constants, get_session

        headers = _headers()
        if self._position or self._stop is not None:
            headers["Range"] = f"bytes={self._position}-{self._stop - 1 if self._stop else ''}"
        try:
            with get_session().stream(
                "GET",
                self._url,
                headers=headers,
                follow_redirects=True,
                timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
            ) as response:
                self._check_status(response)
                yield from self._body(response)
        except (EmbcliError, _AttemptError):
            raise
        # The HTTP client, and so each exception, differs between huggingface_hub 1 and 2.
        except Exception as error:  # noqa: BLE001
            raise _AttemptError(f"the connection failed ({type(error).__name__})") from None

    def _check_status(self, response: Any) -> None:
        status, code = response.status_code, response.headers.get("X-Error-Code")
        if status in (200, 206):
            return
        if status in _WORTH_RETRYING:
            raise _AttemptError(f"the server answered HTTP {status}")
        if code == "GatedRepo":
            fault, fix = "is gated", f"Accept its terms on its page, then {_SIGN_IN}"
        elif code == "RevisionNotFound":
            fault, fix = "has no such revision", "Check the branch, tag or commit after the @."
        else:
            raise RefusedError(self._name, status)
        raise EmbcliError(f"{self._name} {fault}", fix)

    def _first_offset(self, response: Any) -> int:
        """Where in the file the answer starts, once it is known to be the right part."""
        if response.status_code == 206:
            stated = response.headers.get("Content-Range", "")
            found = re.fullmatch(r"bytes (\d{1,18})-\d+/(\d{1,18})", stated)
            if not found or int(found[1]) != self._position:
                raise _AttemptError("the server sent the wrong range of bytes")
            self._agree_on_size(int(found[2]))
            return self._position
        length = response.headers.get("Content-Length", "")
        if re.fullmatch(r"\d{1,18}", length) and "Content-Encoding" not in response.headers:
            self._agree_on_size(int(length))
        if self._stop is not None and (self.size is None or self.size > self._stop):
            raise EmbcliError(
                f"{self._name}: {_host()} ignores range requests, so rows cannot be read alone",
                "Download the whole model with `hf download`. embcli then reads it from the cache.",
            )
        return 0

    def _agree_on_size(self, size: int) -> None:
        if self.size not in (None, size):
            raise _AttemptError("the server changed the file's size")
        self.size = size

    def _body(self, response: Any) -> Iterator[bytes]:
        offset = self._first_offset(response)
        end = min((end for end in (self._stop, self.size) if end is not None), default=None)
        for chunk in response.iter_bytes():
            wanted = chunk[max(0, self._position - offset) : None if end is None else end - offset]
            offset += len(chunk)
            self._position += len(wanted)
            yield wanted
            if end is not None and offset > end:
                return
        if end is not None and self._position < end:
            raise _AttemptError("the connection closed early")


class _Probe(Download):
    """Yields the commit that the first answer names, and reads none of the file."""

    def _body(self, response: Any) -> Iterator[bytes]:
        yield (*response.history, response)[0].headers.get("X-Repo-Commit", "").encode()


def commit_holding(url: str, name: str) -> str | None:
    """The commit of the file at `url`, or None if there is no such file."""
    try:
        commit = b"".join(_Probe(url, name, 0, 1)).decode()
    except RefusedError as error:
        if error.status in (404, 416):  # 416: the file is empty
            return None
        raise
    if not re.fullmatch(COMMIT, commit):
        raise EmbcliError(
            f"{name}: {_host()} neither lists the model's files nor names their commit",
            "Check HF_ENDPOINT, and any proxy or sign-in page in the way.",
        )
    return commit


def _headers() -> dict[str, str]:
    from huggingface_hub import constants, get_token

    # Offsets count stored bytes, so the server must not compress.
    headers = {"User-Agent": f"embcli/{__version__}", "Accept-Encoding": "identity"}
    token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
    if token and not (token.isascii() and token.isprintable()):
        where = "HF_TOKEN" if os.environ.get("HF_TOKEN") else "the saved Hugging Face token"
        raise EmbcliError(f"{where} holds a character that no token has", "Set it again.")
    return {**headers, "Authorization": f"Bearer {token}"} if token else headers


def _host() -> str:
    """The endpoint's host, less any password in front of it."""
    return endpoint().rpartition("@")[2].split("//")[-1].partition("/")[0]


def download_files(repository: str, commit: str, paths: list[str]) -> None:
    """Put whole files in the Hugging Face cache, for transformers to load."""
    from huggingface_hub import hf_hub_download

    for path in paths:
        try:
            hf_hub_download(
                repository, path, revision=commit, cache_dir=cache_root(), endpoint=endpoint()
            )
        except Exception as error:  # noqa: BLE001 - each HTTP client raises its own kinds
            raise EmbcliError(
                f"cannot download hf:{repository}/{path} ({type(error).__name__})",
                "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE, and try again.",
            ) from None
