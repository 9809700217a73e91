"""Choosing the code by which a pretrained model is told each language."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from langcodes import Language, tag_distance, tag_is_valid

from nmt.messages import InputError
from nmt.text import evenly
from nmt.text.languages import base_language, letter_pattern, name_of, same_language, script_of
from nmt.text.pretrained import PretrainedTokenizer
from nmt.text.tokenizers import Tokenizers

log = logging.getLogger(__name__)

_SAMPLE = 500  # sentences
_FAR = 80  # by Unicode's table, the distance between two languages whose speakers cannot read each other's


def with_language_codes(
    tokenizers: Tokenizers, text: Mapping[str, Sequence[str]], related: Mapping[str, str] | None
) -> Tokenizers:
    """Gives each language in `text` its code, and says which.

    A language that the model lacks gets a new one, which starts as that of the language which the user calls `related`,
    or else of the nearest. A model that will not be tuned has no `related`, and such a language is refused.
    """
    source, target = tokenizers.source, tokenizers.target
    assert isinstance(source, PretrainedTokenizer) and isinstance(target, PretrainedTokenizer)
    written = {direction.target for direction in tokenizers.directions}
    codes, starts = {}, {}
    for language, sentences in text.items() if source.codes else ():
        if source.steering != "both" and language not in written:
            continue
        if piece := source.codes.get(language) or _own_code(
            language, "".join(evenly(sentences, _SAMPLE)), source.codes
        ):
            log.info(f"The model's code for {name_of(language)} is {piece}")
        elif related is None:
            raise InputError(f"The pretrained model has no code for {name_of(language)}; fine-tuning gives it one")
        else:
            piece, like = f"<{language}>", related.get(language) or _nearest(language, source.codes)
            if not (start := source.codes.get(like) or _own_code(like, "", source.codes)):
                raise InputError(f"The pretrained model has no code for {name_of(like)}", key="model.options.related")
            starts[piece] = start
            log.info(f"The new language code {piece} starts as {start} (model.options.related)")
        codes[language] = piece
    return replace(tokenizers, source=source.with_codes(codes, starts), target=target.with_codes(codes, starts))


def _own_code(language: str, sample: str, codes: Mapping[str, str]) -> str | None:
    """Returns the piece for this very language, in the script of the `sample` or else of its tag."""
    if not tag_is_valid(language):
        return None
    wanted = Language.get(language)
    if base_language(language) == "zh" and not wanted.script and sample:
        wanted = wanted.update_dict({"script": "Hant" if _is_traditional(sample) else "Hans"})
    letters = "".join(filter(str.isalpha, sample))

    def has_script(code: str) -> bool:
        if not (script := Language.get(code).script):
            return True
        if letters:
            return len(letter_pattern(script).findall(letters)) > len(letters) / 3
        return wanted.script in (None, script)

    def distance(code: str) -> tuple[bool, bool, int]:
        own, whole = Language.get(code), wanted.maximize()
        return own.maximize() != whole, own.prefer_macrolanguage().maximize() != whole, tag_distance(wanted, own)

    fitting = [code for code in codes if tag_is_valid(code) and same_language(language, code) and has_script(code)]
    return codes[min(fitting, key=distance)] if fitting else None


def _is_traditional(chinese: str) -> bool:
    """Whether Taiwan's character set spells more of the text than the mainland's."""
    traditional, simplified = (len(chinese.encode(name, "ignore")) for name in ("big5", "gb2312"))
    return traditional > simplified


def _nearest(language: str, codes: Mapping[str, str]) -> str:
    """Returns the code of the language that its speakers most likely read or, failing that, one in its script."""

    def distance(code: str) -> tuple[int, bool, bool]:
        steps = tag_distance(language, code) if tag_is_valid(language) and tag_is_valid(code) else _FAR
        return min(steps, _FAR), script_of(code) != script_of(language), not code.startswith("en")

    return min(codes, key=distance)
