"""The small files that ship with embcli, named `sample:tiny` and so on."""

from pathlib import Path

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.options import OpenOptions
from embcli.core.wording import listed
from embcli.storage.blob import Blob, FileBlob

_PACKAGE = Path(__file__).parent.parent


def sample_paths() -> dict[str, Path]:
    # A wheel holds them inside the package, and a checkout beside it.
    folder = (
        _PACKAGE / "samples" if (_PACKAGE / "samples").is_dir() else _PACKAGE.parent / "samples"
    )
    return {f"sample:{path.stem}": path for path in sorted(folder.glob("*.*"))}


def locate(name: str, options: OpenOptions, as_vocabulary: bool) -> Blob:
    return FileBlob.open(sample_path(name), name)


def sample_path(name: str) -> Path:
    """`sample:tiny`, or with its suffix, `sample:tiny.txt`."""
    paths = sample_paths()
    for known, path in paths.items():
        if name in (known, known + path.suffix):
            return path
    raise EmbcliError(
        f"there is no sample called {quoted(name)}",
        f"The samples are {listed([*paths], len(paths))}.",
    )
