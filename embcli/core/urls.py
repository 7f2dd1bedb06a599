"""Tell a URL from a path, and keep its credentials out of everything that embcli prints."""

import re

# A URL that has been through `Path` keeps only one of its two slashes.
_AFTER_SCHEME = r"(?<=\w\w)(://|:/(?!/))"
# Matches `user:password@` before the host. A password may hold a slash, so the match goes on past
# slashes if the colon is not followed by a port number.
_LOGIN = rf"{_AFTER_SCHEME}(?:[^/\s?]*|[^/\s:@\[]*:(?!\d*(?:[/?\s]|$))[^\s?@]*)@"
# The same in a whole name, whose end is known, so that a password may hold any character.
_LOGIN_OF_NAME = r"(?s)^(?:[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*@(?:[^/?#]*@)?|[^/?#]*@)"
_QUERY = r"[^\s'\"]*(?<![:,;])"
_QUERY_OF_NAME = rf"(?<![\w'\"])(\w\w+:/[^\s?]*)\?{_QUERY}"
_SECRET_FIELD = r"sig|token|credential|key|auth|pass|secret"
_SIGNED_QUERY = rf"(?i)(\w\w:/[^\s?]*)\?(?=[^\s'\"]*(?:{_SECRET_FIELD})){_QUERY}"


def is_url(name: str) -> bool:
    scheme, found, _ = name.partition("://")
    # One letter would be a drive on Windows.
    return bool(found) and len(scheme) > 1 and scheme.isascii() and scheme.isalnum()


def shown_name(name: str) -> str:
    """A source's name for output. A URL loses its login, its query and any fragment."""
    if not is_url(name):
        return name
    scheme, _, rest = name.partition("://")
    rest = re.sub(_LOGIN_OF_NAME, "", rest, count=1).partition("?")[0]
    # In a store, # is part of a name.
    return f"{scheme}://{rest.partition('#')[0] if scheme.lower().startswith('http') else rest}"


def without_credentials(text: str) -> str:
    """Remove the credentials from any URL in a message.

    A URL in quotes may be a token of the vocabulary, so it keeps a query that looks harmless.
    """
    if ":/" not in text:
        return text
    for secret in (_LOGIN, _QUERY_OF_NAME, _SIGNED_QUERY):
        text = re.sub(secret, r"\1", text)
    return text
