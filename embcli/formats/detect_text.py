"""Tell the text formats apart."""

from embcli.core.options import OpenOptions
from embcli.storage.blob import Blob


def detect_text(file: Blob, options: OpenOptions, as_vocabulary: bool) -> str:
    return "lines"
