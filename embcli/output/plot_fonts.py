"""Choose fonts that together cover every character of a picture's labels."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from embcli.core.escapes import quoted
from embcli.core.notices import warn

_BUNDLED = "DejaVu Sans"
# Upright faces made for screens, Japanese forms first. Any other font is tried after these.
_PREFERRED = ("CJK JP", "Sans JP", "Hiragino", "Yu Gothic", "Meiryo", "PGothic", "Gothic", "Sans")


def families_for(texts: Iterable[str]) -> list[str]:
    """For matplotlib's font.family, which takes each character from the first font that has it."""
    families = [_BUNDLED]
    lacking = _lacking(font_manager.findfont(_BUNDLED), set().union(*texts))
    for font in _installed() if lacking else ():
        if (still := _lacking(font.fname, lacking)) != lacking:
            families.append(font.name)
            lacking = still
        if not lacking:
            break
    if lacking:
        warn(
            f"no installed font has {quoted(''.join(sorted(lacking)), 10)}, so some labels show "
            "boxes. For Chinese, Japanese or Korean, install Noto Sans CJK"
        )
    return [*families, "sans-serif"]


def _installed() -> Iterator[font_manager.FontEntry]:
    manager = font_manager.fontManager
    # matplotlib lists the fonts once, and never notices one that is installed later.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)

    def preference(font: font_manager.FontEntry) -> tuple[int, str]:
        ranks = (rank for rank, part in enumerate(_PREFERRED) if part in font.name)
        return next(ranks, len(_PREFERRED)), font.name

    # A last-resort font claims every character, and draws a box for it.
    fonts = [font for font in manager.ttflist if "lastresort" not in _squeezed(font.name)]
    return iter(sorted((font for font in fonts if font.style == "normal"), key=preference))


def _squeezed(name: str) -> str:
    return name.replace(" ", "").lower()


def _lacking(path: str, characters: set[str]) -> set[str]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return characters
    return {character for character in characters if not font.get_char_index(ord(character))}
