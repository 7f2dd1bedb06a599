"""Tell a URL from a path, and keep its credentials out of everything that embcli prints."""

import re

# A login before the host. A password may hold a slash, so look further after a colon with no port.
_USER = r"://(?:[^/\s?]*|[^/\s:@\[]*:(?!\d*(?:[/?\s]|$))[^\s?@]*)@"
_SECRET_FIELD = r"sig|token|credential|key|auth|pass|secret"
_SIGNED_QUERY = rf"(?i)(://[^\s?]*)\?(?=[^\s'\"]*(?:{_SECRET_FIELD}))[^\s'\"]*(?<![:,;])"


def is_url(name: str) -> bool:
    scheme, found, _ = name.partition("://")
    # One letter would be a drive on Windows.
    return bool(found) and len(scheme) > 1 and scheme.isascii() and scheme.isalnum()


def shown_name(name: str) -> str:
    """A source's name for output. A URL loses its user, its password and its query."""
    return re.sub(_USER, "://", name, count=1).partition("?")[0] if is_url(name) else name


def without_credentials(text: str) -> str:
    """A safety net for any message. It keeps harmless queries, since a token may be a URL."""
    if "://" not in text:
        return text
    return re.sub(_SIGNED_QUERY, r"\1", re.sub(_USER, "://", text))
