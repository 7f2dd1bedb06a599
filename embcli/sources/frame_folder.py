"""A folder of Parquet or Arrow files that together hold one data frame."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.notices import note, progress
from embcli.core.options import OpenOptions
from embcli.sources.folders import Folder, stays_inside
from embcli.sources.models import model
from embcli.sources.models.model_vocab import has_vocabulary
from embcli.storage.blob import Blob, changed_error

_MOST_PARTITION_LEVELS = 8
# Some systems let a process hold only 256 files open, and Spark often writes more than that.
_MOST_FILES_HELD_OPEN = 100


def read(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None:
    # A model's folder may hold a data frame too, such as its evaluation results.
    if folder.has(model.CONFIG) or model.weights_in(folder) or has_vocabulary(folder):
        return None
    names = _listed_by_datasets(folder) or sorted(_data_files(folder), key=_in_counting_order)
    if not names:
        return None
    from embcli.formats.detect import refuse_impostor
    from embcli.formats.frames import arrow_ipc, parquet
    from embcli.formats.frames.derived_columns import with_derived_columns
    from embcli.formats.frames.frame import Frame
    from embcli.formats.frames.frame_reading import read_frame

    _require_every_part(folder, names)
    files = []
    with progress("opening", len(names), "files") as advance:
        for name in names:
            file = folder.open(name)
            if file.path and len(names) > _MOST_FILES_HELD_OPEN:
                file = _ReopenedFile(folder, name, file)
            if file.size < 1024:  # as a Git LFS pointer is
                refuse_impostor(file.name, file.head(1024))
            opened = (parquet if name.endswith(".parquet") else arrow_ipc).open_file(file)
            partition = dict(re.findall("([^/=]+)=([^/]*)/", name))
            values = {unquote(key): unquote(value) for key, value in partition.items()}
            files.append(with_derived_columns(opened, as_vocabulary and len(names) == 1, values))
            advance(1)
    if len(names) > 1:
        span = f"from {quoted(names[0], 100)} to {quoted(names[-1], 100)}"
        note(f"the rows are those of its {len(names):,} files in turn, {span}", folder.name)
    format_name = "parquet" if names[0].endswith(".parquet") else "arrow"
    return read_frame(format_name, Frame(folder.name, files), options, as_vocabulary)


def _listed_by_datasets(folder: Folder) -> list[str]:
    """The files that `save_to_disk` wrote. Beside them, the library may keep caches of its own."""
    entries = folder.read_settings("state.json").get("_data_files")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return []
    names = [str(entry.get("filename")) for entry in entries]
    for name in names:
        if not stays_inside(name) or not folder.has(name):
            raise _missing(folder, name)
    return names


def _data_files(folder: Folder, depth: int = 0) -> Iterator[str]:
    """Also those in partitions such as `year=2024/`. Writers mark their other files with _ or ."""
    for name in folder.names:
        if name.endswith((".parquet", ".arrow", ".feather")) and name[0] not in "_.":
            yield name
    for name in folder.subfolder_names if depth < _MOST_PARTITION_LEVELS else ():
        if "=" in name:
            yield from (f"{name}/{file}" for file in _data_files(folder.subfolder(name), depth + 1))


def _in_counting_order(name: str) -> list[str | int]:
    """A sort key that puts part-2 before part-10."""
    pieces = re.split("([0-9]+)", name)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _require_every_part(folder: Folder, names: list[str]) -> None:
    """Names such as train-00001-of-00004 say how many there are. They count from 0 or from 1."""
    present: dict[tuple[str, str], set[int]] = {}
    for name in names:
        if found := re.match(r"(.*-)([0-9]{1,7})-of-([0-9]{1,7})(?![0-9])", name):
            present.setdefault((found[1], found[3]), set()).add(int(found[2]))
    for (start, total), numbers in present.items():
        first = int(int(total) in numbers)
        for number in range(first, first + int(total)):
            if number not in numbers:
                raise _missing(folder, f"{start}{number:0{len(total)}}-of-{total}")


def _missing(folder: Folder, name: str) -> EmbcliError:
    return EmbcliError(
        f"{folder.name} lacks one of its parts, {quoted(name, 200)}",
        "Copy or download the missing part. To read one part alone, name its file.",
    )


class _ReopenedFile(Blob):
    """A local file that is open only while it is being read."""

    def __init__(self, folder: Folder, name: str, file: Blob) -> None:
        self._folder, self._name_in_folder = folder, name
        self.name, self.size, self.identity = file.name, file.size, file.identity

    def fill(self, buffer: memoryview, offset: int) -> None:
        file = self._folder.open(self._name_in_folder)
        if file.size != self.size or self.identity not in (None, file.identity):
            raise changed_error(self.name)
        file.fill(buffer, offset)
