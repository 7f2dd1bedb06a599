"""Open the file inside a compressed file or an archive. No name in one is ever used as a path."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from embcli.core.errors import EmbcliError, UnusedOptionError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.wording import counted, listed
from embcli.formats.detect import archive_kind
from embcli.storage.blob import Blob

_MOST_LAYERS = 4
_SYSTEM_FILE = r"(?:^|/)(?:__MACOSX/|\._[^/]*$|\.DS_Store$|Thumbs\.db$)"
_README_OR_LICENCE = r"(?i)(?:^|/)(?:readme|licen[cs]e|copying|notice)(?:[-_.][^/]*)?$"


class Member(NamedTuple):
    name: str
    open: Callable[[], Blob]


def unpack(file: Blob, options: OpenOptions, is_source: bool = False) -> Blob:
    """The file inside an archive, or the file itself if it is not an archive.

    The `member` option applies only to the source, so errors about other inputs do not suggest it.
    """
    outermost, wanted, layers = file, options.member, 0
    passed: list[Member] = []
    while kind := _packing(file):
        from embcli.formats.archives.unpacking import Unpacker

        layers += 1
        if layers > _MOST_LAYERS:
            raise EmbcliError(
                f"{outermost.name}: past the limit on archives inside archives, {_MOST_LAYERS}",
                "Unpack it first, if you trust it.",
            )
        if kind not in ("zip", "tar"):
            file = Unpacker(file, options.no_cache, outermost.size).whole(kind)
            continue
        members = _members(file, kind, options.no_cache, outermost.size)
        if named := _named(members, wanted):
            file, wanted = named.open(), None
        else:
            passed = _candidates(members)
            file = _only(passed, file.name, wanted, is_source).open()
    if wanted is not None and passed:
        raise _choice_error(passed, outermost.name, wanted, is_source)
    if wanted is not None:
        raise UnusedOptionError("member", f"{outermost.name} is not a zip or tar archive of files")
    return file


def _packing(file: Blob) -> str | None:
    head = file.head(512)
    kind = archive_kind(head)
    if kind == "zip":
        from embcli.formats.archives.zips import is_table_container

        return None if is_table_container(file) else kind
    return kind


def _members(file: Blob, kind: str, no_cache: bool, outermost_size: int) -> list[Member]:
    from embcli.formats.archives.unpacking import member_name, tar_members
    from embcli.formats.archives.zips import Zip

    if kind == "tar":
        return [Member(*member) for member in tar_members(file).items()]
    archive = Zip(file, no_cache, outermost_size)
    return [
        Member(name, partial(archive.unpacked, name, member_name(file, name)))
        for name in archive.sizes
    ]


def _named(members: list[Member], wanted: str | None) -> Member | None:
    """The member with that name, or the only one whose path ends in it."""
    found = [member for member in members if member.name == wanted]
    if wanted and not found:
        found = [member for member in members if member.name.endswith(f"/{wanted}")]
    return found[0] if len(found) == 1 else None


def _candidates(members: list[Member]) -> list[Member]:
    files = [member for member in members if not re.search(_SYSTEM_FILE, member.name)]
    return [member for member in files if not re.search(_README_OR_LICENCE, member.name)] or files


def _only(members: list[Member], name: str, wanted: str | None, is_source: bool) -> Member:
    if not members:
        raise EmbcliError(f"{name} is an archive with no files in it", "Get the file again.")
    if len(members) > 1:
        raise _choice_error(members, name, wanted, is_source)
    return members[0]


def _choice_error(
    members: list[Member], name: str, wanted: str | None, is_source: bool
) -> EmbcliError:
    names = listed([quoted(member.name, 200) for member in members], 20)
    lack = "" if wanted is None else f" has no single member {quoted(wanted)}; it"
    return EmbcliError(
        f"{name}{lack} holds {counted(len(members), 'file')}: {names}",
        f"Choose one with {option('member', 'NAME')}."
        if is_source
        else "Unpack the archive, and name the one file that you want.",
    )
