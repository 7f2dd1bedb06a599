"""Copy a remote model to this machine for transformers, which loads only from disk or the hub."""

from pathlib import Path
from tempfile import TemporaryDirectory

from embcli.core.errors import EmbcliError
from embcli.core.notices import note, progress
from embcli.sources.folders import Folder
from embcli.sources.models.model import shards_in, weights_in
from embcli.sources.remote.blobs import RemoteFile
from embcli.storage import open_files


def files_to_load(folder: Folder) -> list[str]:
    """A model's settings and one set of its weights."""
    settings = [name for name in folder.names if name.endswith((".json", ".txt", ".model"))]
    # With an adapter's settings there, transformers would look for the adapter's weights too.
    return sorted({*settings, *weights_in(folder), *shards_in(folder)} - {"adapter_config.json"})


def temporary_copy(folder: Folder) -> str:
    """The copy is removed when the running call ends."""
    note("copying the whole model to a temporary folder, to run it", folder.name)
    try:
        temporary = TemporaryDirectory(prefix="embcli-", ignore_cleanup_errors=True)
        top = open_files.until_call_ends(temporary)
        for name in files_to_load(folder):
            _copy(folder, name, Path(top, name))
    except OSError as error:
        raise EmbcliError(
            f"cannot copy {folder.name} to a temporary folder: {error.strerror}",
            "Free some space, or set TMPDIR to a folder that has more.",
        ) from None
    return top


def _copy(folder: Folder, name: str, path: Path) -> None:
    file = folder.open(name)
    # Reading through the Blob would keep a second copy in the cache.
    chunks = file.remote.download(0, None) if isinstance(file, RemoteFile) else file.chunks()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as out, progress(f"fetching {file.name}", file.size, "B") as advance:
        for chunk in chunks:
            advance(out.write(chunk))
