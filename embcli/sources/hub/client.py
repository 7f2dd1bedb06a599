"""Requests to the Hugging Face hub.

huggingface_hub supplies the session, the token and the timeout. Its download functions are not
used: they fetch whole files only, and print. The session drops the token at a redirect to another
host. No message here quotes a library's error or a server's text, since either may hold the token.
"""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, Any
from urllib.parse import quote, urlsplit

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.notices import note
from embcli.formats.text.json_text import parse_json
from embcli.sources.folders import UnavailableError
from embcli.sources.hub.hub_cache import COMMIT, cache_root, endpoint, is_offline
from embcli.sources.remote.blobs import FIRST_BLOCK, RemoteFile, RemoteObject
from embcli.sources.remote.download import Download, NoRangesError, Response, UnreachableError
from embcli.storage.blob import Blob

_SIGN_IN = "set HF_TOKEN or run `hf auth login`."
# The hub gives these two faults no code of their own, only this text in X-Error-Message.
_BAD_TOKEN = "Invalid credentials in Authorization header"
_DISABLED = "Access to this resource is disabled."


class RefusedError(EmbcliError):
    """The server has no such address, or will not serve it, and gives no better reason."""

    def __init__(self, name: str, status: int) -> None:
        fault, fix = f"was refused by {hub_host()}", "Check HF_ENDPOINT."
        if status in (401, 403, 404):
            fault = f"was not found on {hub_host()}, or is private"
            fix = f"Check the name and any revision. For a private model, {_SIGN_IN}"
        super().__init__(f"{name} {fault} (HTTP {status})", fix)
        self.status = status


def file_url(repository: str, revision: str, name: str) -> str:
    return f"{endpoint()}/{repository}/resolve/{quote(revision, safe='')}/{quote(name)}"


class HubDownload(Download):
    what_to_check = "the network and HF_ENDPOINT"
    without_ranges = (
        "Download the whole model with `hf download`. embcli then reads it from the cache."
    )

    def __iter__(self) -> Iterator[bytes]:
        if is_offline():
            raise UnavailableError(
                f"{self._name} is not in the local caches, and HF_HUB_OFFLINE is set",
                "Unset HF_HUB_OFFLINE to fetch it.",
            )
        self.host = hub_host()
        return super().__iter__()

    def _request(self, method: str, headers: dict[str, str]) -> AbstractContextManager[Response]:
        from huggingface_hub import constants

        request: AbstractContextManager[Response] = _session().stream(
            method,
            self._url,
            headers={**headers, **_authorization()},
            follow_redirects=True,
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        )
        return request

    def _refusal(self, response: Response) -> EmbcliError:
        code, said = (response.headers.get(f"X-Error-{key}") for key in ("Code", "Message"))
        if said == _BAD_TOKEN:
            return EmbcliError(
                f"{self._name}: {self.host} says that {_token_origin()} is not valid",
                "It may have expired. Make a new token, then set HF_TOKEN or run `hf auth login`. "
                "A public model needs none: set HF_HUB_DISABLE_IMPLICIT_TOKEN=1.",
            )
        if said == _DISABLED:
            fault, fix = f"has been disabled on {self.host}", "Its page says why. Use another copy."
        elif code == "GatedRepo":
            fault, fix = "is gated", f"Accept its terms on its page, then {_SIGN_IN}"
        elif code == "RevisionNotFound":
            fault, fix = "has no such revision", "Check the branch, tag or commit after the @."
        else:
            return RefusedError(self._name, response.status_code)
        return EmbcliError(f"{self._name} {fault}", fix)


class HubFile(RemoteObject):
    """A commit never changes, so whatever is fetched from it can be kept."""

    cache_prefix = "hub"

    def __init__(self, url: str, name: str, no_cache: bool) -> None:
        self._url, self.name, self.cache_key = url, name, None if no_cache else url

    def download(self, start: int, stop: int | None) -> Iterator[bytes]:
        download = HubDownload(self._url, self.name, start, stop, self.size)
        for chunk in download:
            self.size = download.size
            yield chunk
        self.size = download.size

    def is_offline(self) -> bool:
        return is_offline()

    def open(self) -> Blob:
        """To be read by ranges, or downloaded whole where that cannot be done."""
        if self.holds("file"):
            return self.whole()
        file_name = self._url.rpartition("/")[2]
        why = "weights in a .bin file are not read row by row"
        if not file_name.endswith(".bin"):
            try:
                # The size is kept with the first block, so that the file opens offline.
                entry = self.keep("header", "", self._fetch_start)
                self.size = int.from_bytes(entry.read(0, 8), "little")
                return RemoteFile(self, self.size, entry.part(8, entry.size - 8))
            except NoRangesError as error:
                if file_name.endswith((".safetensors", ".gguf")):
                    raise
                why = f"the server {error.fault}"
        if not self.is_offline():
            note(f"downloading all of {file_name}: {why}", self.name)
        return self.whole()

    def _fetch_start(self, out: IO[bytes]) -> None:
        start = b"".join(self.download(0, FIRST_BLOCK))
        if self.size is None:
            raise EmbcliError(f"the server did not give the size of {self.name}", "Try again.")
        out.write(self.size.to_bytes(8, "little") + start)


class ApiRequest(HubDownload):
    """One page of JSON. Files can be fetched without the API, so it gets few attempts."""

    is_needed = False
    next_query: str | None = None  # of the next page, if there is one

    def json(self) -> Any:
        """None if the answer is not JSON."""
        body = bytearray()
        for chunk in self:
            body += chunk
            limits.JSON_BYTES.check(len(body), self._name)
        try:
            return parse_json(bytes(body), self._name)
        except EmbcliError:
            return None

    def _body(self, response: Any) -> Iterator[bytes]:
        # Only the query is followed: a mirror's link may name the hub, and a token goes along.
        self.next_query = urlsplit(response.links.get("next", {}).get("url", "")).query
        return super()._body(response)


class _Probe(HubDownload):
    """Yields the commit that the first answer names, and reads none of the file."""

    def _body(self, response: Any) -> Iterator[bytes]:
        yield (*response.history, response)[0].headers.get("X-Repo-Commit", "").encode()


def commit_holding(url: str, name: str) -> str | None:
    """The commit of the file at `url`, or None if there is no such file, or it is empty."""
    probe = _Probe(url, name, 0, 1)
    try:
        commit = b"".join(probe).decode()
    except RefusedError as error:
        if error.status == 404:
            return None
        raise
    if probe.size == 0:
        return None
    if not re.fullmatch(COMMIT, commit):
        raise EmbcliError(
            f"{name}: {hub_host()} neither lists the model's files nor names their commit",
            "Check HF_ENDPOINT, and any proxy or sign-in page in the way.",
        )
    return commit


def _session() -> Any:
    from huggingface_hub import get_session

    # The HTTP client reads the proxy settings when it is made.
    try:
        return get_session()
    except ImportError as error:
        if "socks" not in str(error).lower():
            raise
        from embcli.core.extras import install_command

        raise UnreachableError(
            "a SOCKS proxy is set, and using it needs socksio, which is not installed",
            f"Unset ALL_PROXY and HTTPS_PROXY, or run: {install_command('socks', 'socksio')}",
        ) from None
    except ValueError:
        raise UnreachableError(
            "the proxy settings cannot be used to reach the hub",
            "ALL_PROXY, HTTPS_PROXY and HTTP_PROXY must start with http://, https:// or socks5://",
        ) from None


def _authorization() -> dict[str, str]:
    from huggingface_hub import constants, get_token

    token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
    if token and not (token.isascii() and token.isprintable()):
        raise EmbcliError(f"{_token_origin()} holds a character that no token has", "Set it again.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _token_origin() -> str:
    return "HF_TOKEN" if os.environ.get("HF_TOKEN") else "the saved Hugging Face token"


def hub_host() -> str:
    """The endpoint's host, without any login in front of it."""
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
