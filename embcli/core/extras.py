"""How to install an optional dependency, wherever and however embcli itself was installed."""

import re
import shlex
import sys
from importlib.metadata import PackageNotFoundError, requires
from importlib.util import find_spec


def install_command(extra: str, package: str) -> str:
    """The command names the extra's own packages, because embcli is not on a package index."""
    try:
        declared = requires("embcli") or []
    except PackageNotFoundError:
        declared = []
    marker = rf"extra == ['\"]{re.escape(extra)}['\"]"
    wanted = [line.partition(";")[0].strip() for line in declared if re.search(marker, line)]
    # An environment that uv made has no pip.
    installer = (
        [sys.executable, "-m", "pip", "install"]
        if find_spec("pip")
        else ["uv", "pip", "install", "--python", sys.executable]
    )
    return shlex.join([*installer, *(wanted or [package])])
