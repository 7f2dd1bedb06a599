"""One ranged HTTP download, with retries. The hub and plain URLs each supply their own requests.

No message here quotes a library's error or a server's text, since either may hold a credential.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

from embcli import __version__
from embcli.core.errors import EmbcliError
from embcli.core.notices import note

# Seconds before each new attempt. An attempt that brought some bytes starts the count again.
RETRY_DELAYS: tuple[float, ...] = (0.2, 0.8, 2.0, 4.0, 8.0, 15.0)
# A server that has never answered is probably out of reach, so waiting longer would not help.
_FEW_RETRIES = 3
# The hub counts requests over five minutes, so it never asks for a longer wait than this.
_LONGEST_WAIT = 310
_SHORT_WAIT = 10
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)
# Offsets count stored bytes, so the server must not compress.
_HEADERS = {"User-Agent": f"embcli/{__version__}", "Accept-Encoding": "identity"}


class UnreachableError(EmbcliError):
    """Every attempt failed, for a reason that may pass."""


class ServerError(UnreachableError):
    """The server answers, but not with what was asked for."""


class NoRangesError(EmbcliError):
    """The file can only be fetched whole. `fault` says what its server does."""

    def __init__(self, name: str, host: str, fault: str, fix: str) -> None:
        super().__init__(f"{name}: {host} {fault}, so rows cannot be read alone", fix)
        self.fault = fault


class AttemptError(Exception):
    """One attempt failed. `wait` is the number of seconds that the server asked for."""

    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait


class Response(Protocol):
    status_code: int
    headers: Any

    def iter_bytes(self) -> Iterator[bytes]: ...


class Download(ABC):
    """Iterate for the bytes from `start` to `stop`, or to the end of the file if that is sooner.

    A dropped connection is resumed where it stopped. `size`, the whole file's, is set by the first
    answer unless it is given, and every answer must agree with it.
    """

    host: str  # for messages
    what_to_check = "the network"
    without_ranges = "Download the file, and name the copy."
    # Whether to read up to the wanted bytes when a server that served ranges sends the whole file.
    may_skip_to_range = False
    is_needed = True  # False if the caller has another way, and so should not wait long

    def __init__(
        self, url: str, name: str, start: int = 0, stop: int | None = None, size: int | None = None
    ) -> None:
        self._url, self._name, self._position, self._stop = url, name, start, stop
        self.size, self._has_answered = size, size is not None
        self._range_stop: int | None = None  # of the last answer, which may end sooner than asked

    @abstractmethod
    def _request(
        self, method: str, headers: dict[str, str]
    ) -> AbstractContextManager[Response]: ...

    @abstractmethod
    def _refusal(self, response: Response) -> EmbcliError:
        """The error for an answer that is neither the file nor worth another attempt."""

    def __iter__(self) -> Iterator[bytes]:
        failures = 0
        while True:
            started_at = self._position
            try:
                yield from self._attempt()
                return
            except AttemptError as error:
                if started_at < self._position == self._range_stop:
                    failures = 0  # The server limits the size of a range, which is no fault.
                    continue
                failures = 1 if self._position > started_at else failures + 1
                self._wait_or_give_up(error, failures)

    def _wait_or_give_up(self, error: AttemptError, failures: int) -> None:
        is_patient = self._has_answered and self.is_needed
        delays = RETRY_DELAYS if is_patient else RETRY_DELAYS[:_FEW_RETRIES]
        cannot = f"cannot fetch {self._name} from {self.host}: {error}"
        if error.wait > (_LONGEST_WAIT if self.is_needed else _SHORT_WAIT):
            raise ServerError(
                f"{cannot}, and asks for a wait of {error.wait:,.0f} seconds", "Try again then."
            ) from None
        if failures > len(delays):
            raise (ServerError if self._has_answered else UnreachableError)(
                f"{cannot}, {failures} times", f"Check {self.what_to_check}, and try again."
            ) from None
        if error.wait >= 2:
            note(f"waiting {error.wait:.0f} seconds, as {self.host} asks")
        time.sleep(max(error.wait, delays[failures - 1]))

    def _attempt(self) -> Iterator[bytes]:
        headers, self._range_stop = dict(_HEADERS), None
        if self._position or self._stop is not None:
            headers["Range"] = f"bytes={self._position}-{self._stop - 1 if self._stop else ''}"
        try:
            with self._request("GET", headers) as response:
                self._has_answered, status = True, response.status_code
                if status in _WORTH_RETRYING:
                    wait = _requested_wait(response.headers, status)
                    raise AttemptError(f"the server answered HTTP {status}", wait)
                if status == 416 and not self.size:
                    self.size = self._position  # the end of the file, which may be empty
                    return
                if status not in (200, 206):
                    raise self._refusal(response) from None
                yield from self._body(response)
        except (EmbcliError, AttemptError):
            raise
        except Exception as error:  # noqa: BLE001 - each HTTP client raises its own kinds
            if _is_certificate_error(error):
                raise UnreachableError(
                    f"cannot fetch {self._name}: the certificate of {self.host} is not trusted",
                    "If your network has its own authority, set SSL_CERT_FILE to its certificate.",
                ) from None
            reason = getattr(error, "reason", None)  # urllib wraps the error that says more
            kind = type(reason if isinstance(reason, OSError) else error).__name__
            raise AttemptError(f"the connection failed ({kind})") from None

    def _first_offset(self, response: Response) -> int:
        """Check that the answer is the part that was asked for, and return where it starts."""
        if response.status_code != 206:
            self._take_length(response)
            is_part = self._stop is not None and (self.size is None or self.size > self._stop)
            if is_part and not (self.may_skip_to_range and self._position):
                raise self._no_ranges("ignores range requests")
            return 0
        stated = response.headers.get("Content-Range", "")
        found = re.fullmatch(r"(?i)bytes (\d{1,18})-(\d{1,18})/(\d{1,18}|\*)", stated.strip())
        # A cache may answer with a block that starts before the bytes asked for.
        if not found or not int(found[1]) <= self._position <= int(found[2]):
            raise AttemptError("the server sent the wrong range of bytes")
        self._range_stop = int(found[2]) + 1
        if found[3] != "*":
            self._agree_on_size(int(found[3]))
        elif self.size is None and self._stop is not None:
            with self._request("HEAD", _HEADERS) as head:
                if head.status_code == 200:
                    self._take_length(head)
            if self.size is None:
                raise self._no_ranges("does not state the file's size")
        return int(found[1])

    def _take_length(self, response: Response) -> None:
        length = response.headers.get("Content-Length", "")
        if re.fullmatch(r"\d{1,18}", length) and "Content-Encoding" not in response.headers:
            self._agree_on_size(int(length))

    def _no_ranges(self, fault: str) -> NoRangesError:
        return NoRangesError(self._name, self.host, fault, self.without_ranges)

    def _agree_on_size(self, size: int) -> None:
        if self.size not in (None, size):
            raise AttemptError("the server changed the file's size")
        self.size = size

    def _body(self, response: Response) -> Iterator[bytes]:
        offset = self._first_offset(response)
        end = min((end for end in (self._stop, self.size) if end is not None), default=None)
        for chunk in response.iter_bytes():
            wanted = chunk[max(0, self._position - offset) : None if end is None else end - offset]
            offset += len(chunk)
            self._position += len(wanted)
            yield wanted
            if end is not None and offset > end:
                return
        # With no size to go by, only the server's 416 tells that a range was the last one.
        is_unfinished = self._range_stop is not None if end is None else self._position < end
        if is_unfinished:
            raise AttemptError("the connection closed early")


def _requested_wait(headers: Any, status: int) -> float:
    """The seconds that `RateLimit` or `Retry-After` asks for, or 0."""
    used_up = re.search(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})", headers.get("RateLimit", ""))
    if used_up and status == 429:
        return int(used_up[1]) + 1  # the server rounds down
    after = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,9}", after):
        return int(after)
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return max(0.0, float(parsedate_to_datetime(after).timestamp()) - time.time())
    return 0


def _is_certificate_error(error: BaseException | None) -> bool:
    import ssl

    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
