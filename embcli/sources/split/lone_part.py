"""Notice one part of a checkpoint that was read without the rest, as from an archive or a pipe."""

import re

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.sources.files import STDIN
from embcli.sources.split import consolidated, distributed_safetensors, megatron


def refuse_if_alone(contents: Contents, name: str, options: OpenOptions) -> None:
    """With `source_format` the user has asked for this file by itself, and gets a warning."""
    name = "standard input" if name == STDIN else name
    name += f":{options.member}" if options.member else ""
    if not (
        megatron.is_part(contents)
        or distributed_safetensors.is_part(contents, name)
        or (re.search(r"consolidated\.\d\d\.pth", name) and consolidated.is_part(contents))
    ):
        return
    fault = "one part of a checkpoint, and holds only a slice of each large tensor"
    if not options.source_format:
        raise EmbcliError(
            f"{name} is {fault}",
            "Put all the parts in a folder, under their own names, and name the folder. "
            f"{option('source_format', contents.format)} reads this slice alone.",
        )
    warn(f"it is {fault}", name)
