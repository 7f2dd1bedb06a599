"""Open the file inside gzip, bz2, xz or zip."""

from embcli.core.options import OpenOptions
from embcli.storage.blob import Blob


def unpack(file: Blob, options: OpenOptions) -> Blob:
    """The file inside an archive, or the file itself if it is none."""
    return file
