"""`http://` and `https://`. A web server gives no listing, so each file is asked for by name.

Requests go through urllib. The hub's client would add the hub's token, and fsspec's HTTP reader
checks neither that an answer is the range asked for nor that the file is still the same.
"""

import base64
import re
import time
import urllib.request
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from email.utils import parsedate_to_datetime
from functools import cached_property
from http.client import HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import SplitResult, quote, unquote, urlsplit

from embcli.core.errors import EmbcliError
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.urls import shown_name
from embcli.sources.folders import DeniedError, Entry, Folder
from embcli.sources.models.model import USUAL_FILES
from embcli.sources.remote.blobs import FIRST_BLOCK, RemoteFile, RemoteObject
from embcli.sources.remote.download import Download, NoRangesError, Response
from embcli.sources.remote.folder import RemoteFolder
from embcli.storage import open_files
from embcli.storage.blob import Blob, MemoryBlob, changed_error

_TIMEOUT_SECONDS = 30
# Small servers queue only five connections.
_REQUESTS_AT_ONCE = 4
# The query fields of a signed URL. They differ each time, so they do not identify the file.
_SIGNATURE_FIELDS = r"(?i)(?:^|&)(?:x-(?:amz|goog)-[\w-]+|signature|expires|sig|s[et])=[^&]*"
_SAFE_IN_URLS = "%/:=&?~+!$,;'@()*[]"


class NotFoundError(EmbcliError):
    """The server says that it has no such file."""


def locate(url: str, options: OpenOptions, as_vocabulary: bool) -> Entry:
    try:
        parts = urlsplit(url)
        is_sound = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise EmbcliError(
            f"{shown_name(url)} is not a valid URL",
            "Write https://HOST/PATH. In a password, write / as %2F, ? as %3F and # as %23.",
        )
    above, _, last = parts.path.rpartition("/")
    folder = WebFolder(parts._replace(path=above, fragment=""), options.no_cache, _new_opener())
    folder.spellings[unquote(last)] = last
    return Entry(folder, unquote(last))


class _Answer:
    def __init__(self, raw: HTTPResponse | HTTPError) -> None:
        self._raw = raw
        self.status_code: int = raw.status or 0
        self.headers: Any = raw.headers

    def iter_bytes(self) -> Iterator[bytes]:
        return iter(lambda: self._raw.read(1 << 18), b"")


class _WebDownload(Download):
    may_skip_to_range = True

    def __init__(self, file: "_WebObject", start: int, stop: int | None) -> None:
        self._file, self.host = file, file.url.netloc.rpartition("@")[2]
        url = file.url._replace(netloc=self.host, fragment="").geturl()
        super().__init__(quote(url, _SAFE_IN_URLS), file.name, start, stop, file.size)

    @contextmanager
    def _request(self, method: str, headers: dict[str, str]) -> Iterator[Response]:
        request = urllib.request.Request(self._url, headers=headers, method=method)
        url = self._file.url
        if url.username:
            login = unquote(f"{url.username}:{url.password or ''}").encode()
            # "Unredirected" keeps the password from whichever host a redirect leads to.
            request.add_unredirected_header(
                "Authorization", f"Basic {base64.b64encode(login).decode()}"
            )
        try:
            raw = self._file.opener.open(request, timeout=_TIMEOUT_SECONDS)
        except HTTPError as answer:
            raw = answer
        with raw:
            yield _Answer(raw)

    def _refusal(self, response: Response) -> EmbcliError:
        status = response.status_code
        if status == 416:
            return changed_error(self._name)
        if status == 404:
            return NotFoundError(f"{self._name} was not found (HTTP {status})", "Check the URL.")
        fix = "Check the URL."
        if status in (401, 403):
            fix += " A signed link may have expired, and a private file needs one."
        return DeniedError(f"{self._name} was refused by {self.host} (HTTP {status})", fix)

    def _first_offset(self, response: Response) -> int:
        self._file.check_version(response.headers)
        return super()._first_offset(response)

    def _agree_on_size(self, size: int) -> None:
        if self.size not in (None, size):
            raise changed_error(self._name)
        self.size = self._file.size = size


class _WebObject(RemoteObject):
    """Its version is whatever the first answer says, and every later answer must say the same."""

    def __init__(self, url: SplitResult, opener: Any, no_cache: bool) -> None:
        self.url, self.opener, self._no_cache = url, opener, no_cache
        self.name = shown_name(url._replace(fragment="").geturl())
        self.version: str | None = None  # "" if the server states none
        self._validators: dict[str, str] = {}
        self.is_web_page = False

    def download(self, start: int, stop: int | None) -> Iterable[bytes]:
        return _WebDownload(self, start, stop)

    def check_version(self, headers: Any) -> None:
        stated = {name: headers[name] for name in ("ETag", "Last-Modified") if headers[name]}
        # A proxy may mark an ETag as weak, or leave a validator out of a later answer.
        stated = {name: value.removeprefix("W/") for name, value in stated.items()}
        version = next(iter(stated.values()), "")
        if self.version is None:
            self.version, self._validators = version, stated
            self.is_web_page = headers.get_content_type() == "text/html"
            if version and not self._no_cache and not _may_change_unseen(headers):
                query = re.sub(_SIGNATURE_FIELDS, "", self.url.query)
                size = headers.get("Content-Range", "").partition("/")[2]
                size = size or headers.get("Content-Length")
                self.cache_key = f"{self.url.username} {self.name}?{query} {version} {size}"
        shared = next((name for name in stated if name in self._validators), None)
        if shared and stated[shared] != self._validators[shared]:
            raise changed_error(self.name)

    def exists(self) -> bool:
        try:
            b"".join(self.download(0, 1))
        except NoRangesError:
            pass
        except NotFoundError:
            return False
        if self.is_web_page:  # such as a sign-in page, or the answer to every unknown name
            raise DeniedError(
                f"{self.name} was answered with a web page", "Check the URL and your credentials."
            )
        return True

    def open(self) -> Blob:
        try:
            start = MemoryBlob(b"".join(self.download(0, FIRST_BLOCK)), self.name)
        except NoRangesError as error:
            if not self.holds("file") and not self.is_web_page:
                note(f"downloading all of it, as its server {error.fault}", self.name)
            return self.whole()
        finally:
            open_files.add_remote(self.name, self.version)
        if not self.size or self.size == start.size:
            return start
        if not self.version:
            note("its server states no version, so only a change of size would show", self.name)
        return RemoteFile(self, self.size, start)


def _may_change_unseen(headers: Any) -> bool:
    """Whether the file is so new that a second write could get the same Last-Modified time."""
    with suppress(ValueError, OverflowError):
        modified = parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
        now = parsedate_to_datetime(headers["Date"]).timestamp() if headers["Date"] else time.time()
        return bool(abs(now - modified) < 2)
    return False


def _new_opener() -> urllib.request.OpenerDirector:
    """Only for HTTP and HTTPS: urllib's usual one would follow a redirect to FTP."""
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler,
        urllib.request.UnknownHandler,
        urllib.request.HTTPHandler,
        urllib.request.HTTPSHandler,
        urllib.request.HTTPDefaultErrorHandler,
        urllib.request.HTTPRedirectHandler,
        urllib.request.HTTPErrorProcessor,
    ):
        opener.add_handler(handler())
    return opener


class WebFolder(RemoteFolder):
    """Its files are asked for with the same login and query as the URL that the user gave."""

    def __init__(self, url: SplitResult, no_cache: bool, opener: Any) -> None:
        self._url = url._replace(path=url.path.rstrip("/"))
        self._no_cache, self._opener = no_cache, opener
        super().__init__(shown_name(self._url.geturl()))
        # Kept, so that a file which is opened again must still be the version that was first seen.
        self._objects: dict[str, _WebObject] = {}
        self.spellings: dict[str, str] = {}  # a signature covers a name as the user spelled it

    @property
    def has_listing(self) -> bool:
        return False

    @cached_property
    def names(self) -> Collection[str]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            # The copied context carries the caller's listener to the worker.
            asked = {name: pool.submit(copy_context().run, self.has, name) for name in USUAL_FILES}
        return sorted(name for name, answer in asked.items() if answer.result())

    @property
    def subfolder_names(self) -> Collection[str]:
        return ()

    @property
    def own_name(self) -> str:
        return unquote(self._url.path.rpartition("/")[2])

    def subfolder(self, name: str) -> Folder:
        return WebFolder(self._url_of(name), self._no_cache, self._opener)

    def parent(self) -> Folder | None:
        above = self._url._replace(path=self._url.path.rpartition("/")[0])
        return WebFolder(above, self._no_cache, self._opener) if self._url.path else None

    def _ask_for(self, name: str) -> bool:
        return self._object(name).exists()

    def _open(self, name: str) -> Blob:
        return self._object(name).open()

    def _object(self, name: str) -> _WebObject:
        if name not in self._objects:
            self._objects[name] = _WebObject(self._url_of(name), self._opener, self._no_cache)
        return self._objects[name]

    def _url_of(self, name: str) -> SplitResult:
        spelling = self.spellings.get(name) or quote(name, errors="surrogateescape")
        return self._url._replace(path=f"{self._url.path}/{spelling}")
