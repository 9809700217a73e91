"""The words that spell out numbers, from the Unicode CLDR's rules for about 80 languages."""

from contextlib import suppress
from functools import cache

from nmt.text.languages import base_language

_NUMBERS = (*range(2, 100), *range(100, 1001, 100))  # one takes the singular, and is often an article too


@cache
def numerals(language: str) -> dict[str, int]:
    """Returns each spelling of the small numbers, with its value. It is empty for a language that the CLDR lacks."""
    from unicode_rbnf import RbnfEngine  # only now, to keep the start quick

    with suppress(ValueError):
        engine = RbnfEngine.for_language({"nb": "no", "tl": "fil"}.get(code := base_language(language), code))
        return {text: x for x in _NUMBERS for text in engine.format_number(x).text_by_ruleset.values()}
    return {}
