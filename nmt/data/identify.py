"""Telling from their text which columns are in the two languages."""

from collections.abc import Sequence
from functools import cache
from itertools import permutations

import numpy as np
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from nmt.text.languages import base_language, same_language, script_of
from nmt.text.scripts import is_written_in

# Languages that the identifier takes for one another.
_ALIKE = ({"no", "nb", "nn", "da"}, {"hr", "bs", "sr"}, {"ms", "id"}, {"zh", "wuu", "yue"}, {"ar", "arz", "ary"})
ENOUGH_TEXT = 300  # characters; from less, the identifier can only choose between two given languages
_AGREEMENT = 0.75
_DOUBT = 5.0  # in log-probability: among so many other languages, one often fits a short text a little better


def identify_columns(texts: dict[int, list[str]], source: str | None, target: str | None) -> list[tuple[int, int]]:
    """Each source and target column that fit, from the left. None at all where the text does not tell."""
    wanted = [_accepted(language) for language in (source, target)]
    if unknown_languages(source, target) and (by_script := _by_script(texts, source, target)):
        return [by_script]
    if not any(wanted):
        return []
    guesses = _guesses(texts)
    scores = {index: [dict(_identifier().rank(cell)) for cell in column] for index, column in texts.items()}

    def could_be(index: int, accepted: set[str]) -> bool:
        return not accepted or guesses[index] in accepted or sum(map(len, texts[index])) < ENOUGH_TEXT

    def lean(cell: dict[str, float]) -> float:
        """Towards the source language, away from the target. An unset or unknown one stands for all the others."""
        sides = (wanted[side] or cell.keys() - wanted[1 - side] for side in (0, 1))
        towards, away = (max(map(cell.__getitem__, side)) for side in sides)
        return towards - away

    def agreement(first: int, second: int) -> float:
        rows = zip(scores[first], scores[second], texts[first], texts[second], strict=True)
        votes = [lean(a) > lean(b) for a, b, text_a, text_b in rows if text_a and text_b and text_a != text_b]
        return sum(votes) / max(len(votes), 1)

    found = [
        (first, second)
        for first, second in permutations(texts, 2)
        if could_be(first, wanted[0]) and could_be(second, wanted[1]) and agreement(first, second) >= _AGREEMENT
    ]
    return found if len({(guesses[first], guesses[second]) for first, second in found}) == 1 else []


def likeliest_languages(text: str, languages: Sequence[str]) -> list[tuple[str, float]]:
    """Each with a share of 1, likeliest first. One that the identifier lacks stands for all that are not listed."""
    if not (scripted := [one for one in languages if is_written_in([text], script_of(one))]):
        scripted = list(languages)
    scores = dict(_identifier().rank(text))
    others = scores.keys() - set().union(*map(_accepted, scripted))
    best = np.array([max(map(scores.__getitem__, _accepted(one) or others)) for one in scripted], float)
    best -= _DOUBT * np.array([not _accepted(one) for one in scripted])
    shares = np.exp(best - best.max())
    return sorted(zip(scripted, (shares / shares.sum()).tolist(), strict=True), key=lambda one: -one[1])


def unknown_languages(*languages: str | None) -> list[str]:
    """Those that the identifier does not know. It would take their text for some other language."""
    return [language for language in languages if language and not _accepted(language)]


def evidence(texts: dict[int, list[str]], source: str | None, target: str | None) -> str:
    """For an error message: what the columns look like, as far as that can be trusted."""
    if unknown := unknown_languages(source, target):
        return f"the language identifier does not know {' or '.join(unknown)}"
    trusted = _accepted(source) | _accepted(target)
    seen = [
        f"column {index} looks like {guess}"
        for index, guess in _guesses(texts).items()
        if guess in trusted or (source and target and is_written_in(texts[index], script_of(guess)))
    ]
    return ", ".join(seen) or "no column reads as that language"


def _by_script(texts: dict[int, list[str]], source: str | None, target: str | None) -> tuple[int, int] | None:
    def fits(index: int, language: str | None, other: str | None) -> bool:
        return is_written_in(texts[index], script_of(language or other)) == bool(language)

    found = [(a, b) for a, b in permutations(texts, 2) if fits(a, source, target) and fits(b, target, source)]
    return found[0] if len(found) == 1 else None


def _guesses(texts: dict[int, list[str]]) -> dict[int, str]:
    return {index: _identifier().classify(" ".join(column))[0] for index, column in texts.items()}


def _accepted(language: str | None) -> set[str]:
    if not language:
        return set()
    alike = next((group for group in _ALIKE if base_language(language) in group), set())
    return {label for label in _identifier().labels if label in alike or same_language(label, language)}


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE)
