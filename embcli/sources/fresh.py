"""A new random table, from a size and a seed. torch generates it once, and it is then cached."""

import os
import platform
import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.matrix import LazyMatrix, Matrix
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.core.options import DEFAULT_DIM, OpenOptions
from embcli.storage.cache import cached
from embcli.storage.dense import dense_matrix

RANDOM = "random"


def locate(name: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    options.reject(("source_format", "member"), f"{name} is not a file")
    return Contents(RANDOM)


def random_size(name: str, options: OpenOptions) -> tuple[int, OpenOptions]:
    """The rows of `random:4` or `random:4x5`, and the options with that width in them."""
    size = re.fullmatch(f"{RANDOM}:([1-9][0-9]{{0,30}})(?:[xX×]([1-9][0-9]{{0,30}}))?", name)
    if not size:
        raise EmbcliError(
            f"{name} does not give a number of rows",
            "Write it as random:100, or with a width as random:100x8.",
        )
    if not size[2]:
        return int(size[1]), options
    options.reject(("dim",), f"{name} gives the width")
    return int(size[1]), replace(options, dim=int(size[2]))


def fresh_matrix(rows: int, seed: int, padding_idx: int | None, options: OpenOptions) -> Matrix:
    dim, init = DEFAULT_DIM if options.dim is None else options.dim, options.init or "normal"
    if dim < 1:
        raise EmbcliError(f"{option('dim', dim)} leaves no columns", "Use a width of 1 or more.")
    if not 0 <= seed < 1 << 64:
        raise EmbcliError(
            f"{option('seed', seed)} is out of range", "Use a seed from 0 to 2^64 - 1."
        )
    limits.FRESH_VALUES.check(
        rows * dim,
        f"{rows:,} rows x {option('dim', dim)}",
        f"Use a smaller {option('dim')} or fewer rows.",
    )
    limits.WIDTH.check(dim, option("dim", dim), f"Use a smaller {option('dim')}.")

    def draw(file: IO[bytes]) -> None:
        with progress("starting torch", None, unit=""):
            from embcli.nn.build import draw_blocks
        for block in draw_blocks((rows, dim), seed, init):
            file.write(block.astype("<f4", copy=False).data)
        if padding_idx is not None:
            file.seek(4 * dim * padding_idx)
            file.write(bytes(4 * dim))

    def make() -> Matrix:
        label = f"{rows} x {dim}, seed {seed}, {init}"
        depends_on = None if options.no_cache else f"{label} {padding_idx} {_torch_build()}"
        return dense_matrix(cached("seeded", label, depends_on, draw), (rows, dim), "float32")

    return LazyMatrix((rows, dim), "float32", make)


def _torch_build() -> str:
    """torch's version and the CPU type, which affect the random values. torch is not imported."""
    torch = find_spec("torch")
    version = (
        Path(torch.origin).with_name("version.py").read_bytes() if torch and torch.origin else b""
    )
    return f"{version!r} {platform.machine()} {os.environ.get('ATEN_CPU_CAPABILITY')}"
