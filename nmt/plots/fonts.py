"""Finding installed fonts for the characters that matplotlib's own font lacks."""

import logging
import unicodedata
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

log = logging.getLogger(__name__)

_OWN = "DejaVu Sans"


def fonts_for(text: str) -> list[str]:
    """Font families, for matplotlib to try in turn."""
    own = font_manager.get_font(font_manager.findfont(_OWN))
    lacking = [letter for letter in sorted(set(text)) if letter.isprintable() and not own.get_char_index(ord(letter))]
    families = {letter: _family_with(letter) for letter in lacking}
    for letter in (letter for letter in lacking if not families[letter] and letter.isalpha()):
        _say_missing(unicodedata.name(letter, "these").split()[0].title())
    return list(dict.fromkeys([_OWN, *filter(None, families.values())]))


@cache
def _say_missing(script: str) -> None:
    log.warning(f"No installed font has {script} letters, so pictures show boxes for them; the Noto fonts have most")


def _family_with(letter: str) -> str | None:
    return next((_registered(path) for path, letters in _installed() if ord(letter) in letters), None)


@cache
def _installed() -> list[tuple[str, frozenset[int]]]:
    """From the system itself, since matplotlib's list is as old as its first use. Plain sans-serif fonts come first."""
    fonts = []
    for path in font_manager.findSystemFonts():
        with suppress(RuntimeError, OSError):
            font = FT2Font(path)
            plain = font.style_name in ("Regular", "Book", "Medium", "Normal", "Roman")
            if plain and font.scalable and not any(word in font.family_name for word in ("Last", "Color")):
                fonts.append((("Sans" not in font.family_name, len(path), path), frozenset(font.get_charmap())))
    return [(order[2], letters) for order, letters in sorted(fonts)]


@cache
def _registered(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name
