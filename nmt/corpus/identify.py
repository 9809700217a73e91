"""Telling from the text itself which side is in which language, and so catching files that run the wrong way."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from nmt.config.schema import Reading
from nmt.corpus.pairs import Corpus
from nmt.corpus.tables import column_letter
from nmt.messages import InputError
from nmt.text import evenly
from nmt.text.languages import base_language, is_written_in, main_script, same_language, script_of, standard

log = logging.getLogger(__name__)

# Languages that the identifier takes for one another.
_ALIKE = ({"no", "nb", "nn", "da"}, {"hr", "bs", "sr"}, {"ms", "id"}, {"zh", "wuu", "yue"}, {"ar", "arz", "ary"})
ENOUGH_TEXT = 300  # characters; from less, the identifier can only choose between two given languages
_AGREEMENT = 0.75
_FAVOUR, _CLEAR = 3.0, 15.0  # in log-probability
_DOUBT = 5.0  # in log-probability: among so many other languages, one often fits a short text a little better

_SAMPLE = 500
_IDENTIFIED = 50  # pairs
_CLEARLY = 0.1  # in cosine similarity


def identify_columns(texts: dict[int, list[str]], source: str | None, target: str | None) -> list[tuple[int, int]]:
    """Returns each source and target column that fit the languages, from the left; none if the text does not tell."""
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

    fitting = [
        (first, second)
        for first, second in permutations(texts, 2)
        if could_be(first, wanted[0]) and could_be(second, wanted[1]) and agreement(first, second) >= _AGREEMENT
    ]
    return fitting if len({(guesses[first], guesses[second]) for first, second in fitting}) == 1 else []


def likeliest_languages(text: str, languages: Sequence[str], favoured: Sequence[str] = ()) -> list[tuple[str, float]]:
    """Ranks the languages, with shares that sum to 1. One that the identifier lacks stands for all unlisted ones."""
    if not (scripted := [language for language in languages if is_written_in([text], script_of(language))]):
        scripted = list(languages)
    scores = dict(_identifier().rank(text))
    others = scores.keys() - set().union(*map(_accepted, scripted))
    best = np.array([max(map(scores.__getitem__, _accepted(language) or others)) for language in scripted], float)
    best -= _DOUBT * np.array([not _accepted(language) for language in scripted])
    best += _FAVOUR * np.array([language in favoured for language in scripted])
    shares = np.exp(best - best.max())
    return sorted(zip(scripted, (shares / shares.sum()).tolist(), strict=True), key=lambda candidate: -candidate[1])


def guessed_language(sentences: Sequence[str]) -> str:
    """Returns the identifier's best guess, which is some other language for one that it lacks."""
    return _guesses({0: list(evenly(sentences, 200))})[0]


def other_language(text: str, languages: Sequence[str]) -> tuple[str, float] | None:
    """Returns the likeliest language and its share, if the text is clearly in none of these `languages`."""
    (likeliest, score), *_ = ranked = _identifier().rank(text)
    accepted, scripts = set().union(*map(_accepted, languages)), list(map(script_of, languages))
    if likeliest in accepted or not all(scripts):
        return None
    share = 1 / float(np.exp([other - score for _, other in ranked]).sum())
    if main_script([text]) and not any(is_written_in([text], script) for script in scripts):
        return likeliest, share
    best_accepted = max((other for label, other in ranked if label in accepted), default=score)
    return (likeliest, share) if all(map(_accepted, languages)) and score - best_accepted > _CLEAR else None


def unknown_languages(*languages: str | None) -> list[str]:
    """Returns those that the identifier does not know. It would take their text for some other language."""
    return [language for language in languages if language and not _accepted(language)]


def evidence(texts: dict[int, list[str]], source: str | None, target: str | None) -> str:
    """Says, for an error message, what the columns look like, as far as that can be trusted."""
    if unknown := unknown_languages(source, target):
        return f"the language identifier does not know {' or '.join(unknown)}"
    trusted = _accepted(source) | _accepted(target)
    seen = [
        f"column {column_letter(index)} looks like {guess}"
        for index, guess in _guesses(texts).items()
        if guess in trusted or (source and target and is_written_in(texts[index], script_of(guess)))
    ]
    return ", ".join(seen) or "no column reads as that language"


def _by_script(texts: dict[int, list[str]], source: str | None, target: str | None) -> tuple[int, int] | None:
    def fits(index: int, language: str | None, other: str | None) -> bool:
        return is_written_in(texts[index], script_of(language or other)) == bool(language)

    fitting = [(a, b) for a, b in permutations(texts, 2) if fits(a, source, target) and fits(b, target, source)]
    return fitting[0] if len(fitting) == 1 else None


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


def check_named_languages(paths: list[Path], named: tuple[str, str] | None, config: Reading) -> None:
    """Refuses languages that are named the wrong way round. Others may be the user's choice, and get a warning."""
    given = config.source_lang, config.target_lang
    if not named:
        return
    wrong = [side for side in (0, 1) if (code := given[side]) and not same_language(code, named[side])]
    reverse = (
        all(given) and named[0] != named[1] and [standard(str(code)) for code in given] == [*map(standard, named[::-1])]
    )
    if not (wrong or reverse):
        return
    what = f"The header of {paths[0]} says" if len(paths) == 1 else f"The names {paths[0].name} and {paths[1].name} say"
    message = f"{what} {named[0]} -> {named[1]}, but the run's languages are {given[0] or '?'} -> {given[1] or '?'}"
    if reverse or any(same_language(str(given[side]), named[1 - side]) for side in wrong):
        swap = f"swap {config.key('columns')}" if len(paths) == 1 else "put the source file first"
        remedy = f"{swap}, or change {config.key('source_lang')} and {config.key('target_lang')}"
        raise InputError(message, key=config.key("source_lang"), remedy=remedy)
    log.warning(f"Warning: {message}")


def check_text_languages(paths: list[Path], corpus: Corpus, config: Reading) -> None:
    """Refuses a corpus whose text runs against the names or the order of its sides.

    With one language that the identifier lacks, the evidence is one-sided, and it only warns.
    """
    named = corpus.languages or (None, None)
    source, target = config.source_lang or named[0], config.target_lang or named[1]
    texts = {0: list(evenly(corpus.sources, _IDENTIFIED)), 1: list(evenly(corpus.targets, _IDENTIFIED))}
    if source == target or min(sum(map(len, side)) for side in texts.values()) < ENOUGH_TEXT:
        return
    if identify_columns(texts, source, target) == [(1, 0)]:
        what, remedy = f"The columns of {paths[0]}", f"mend its header, or set {config.key('columns')}"
        if len(paths) > 1:
            what, remedy = f"{paths[0]} and {paths[1].name}", "swap the files' contents, or change the languages"
        expected = f"{what} should be {source or '?'} -> {target or '?'}"
        if source and target and not unknown_languages(source, target):
            raise InputError(f"{expected}, but their text runs the other way", key=config.key("columns"), remedy=remedy)
        log.warning(f"Warning: {expected}, but their text seems to run the other way: {remedy}")


def warn_if_reversed(train: Corpus, name: str, held_out: Corpus) -> None:
    """Warns if a held-out corpus runs the other way. It goes by runs of letters, so it works for any language."""
    source, target, other_source, other_target = map(
        _trigrams, (train.sources, train.targets, held_out.sources, held_out.targets)
    )
    gains = (
        _cosine(other_source, target) - _cosine(other_source, source),
        _cosine(other_target, source) - _cosine(other_target, target),
    )
    if min(gains) > _CLEARLY:
        log.warning(
            f"Warning: data.{name} seems to run the other way from the training pairs: its sources look like the "
            "training targets, and its targets like the training sources. Swap its files or columns"
        )


def looks_like_sources(train: Corpus, sentences: Sequence[str]) -> bool:
    source, target, other = map(_trigrams, (train.sources, train.targets, sentences))
    return _cosine(other, source) - _cosine(other, target) > _CLEARLY


def _trigrams(sentences: Sequence[str]) -> Counter[str]:
    text = " ".join(evenly(sentences, _SAMPLE)).lower()
    return Counter(text[start : start + 3] for start in range(len(text) - 2))


def _cosine(first: Counter[str], second: Counter[str]) -> float:
    """Returns the cosine of the counts' square roots, so that the few commonest runs do not decide."""
    shared = sum(math.sqrt(count * second[key]) for key, count in first.items())
    return shared / (math.sqrt(first.total() * second.total()) or 1)
