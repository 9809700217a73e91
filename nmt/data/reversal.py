"""Catching files that run the other way from what the user said, or from the training pairs."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from nmt.config.schema import DataConfig
from nmt.data.corpus import Corpus
from nmt.data.identify import ENOUGH_TEXT, identify_columns, unknown_languages
from nmt.errors import InputError
from nmt.text.languages import same_language, standard
from nmt.text.samples import evenly

log = logging.getLogger(__name__)

_SAMPLE = 500
_IDENTIFIED = 50  # pairs
_CLEARLY = 0.1  # in cosine similarity


def check_named_languages(paths: list[Path], named: tuple[str, str] | None, config: DataConfig) -> None:
    """Languages that are the wrong way round are an error. Others may be the user's choice, and get a warning."""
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
        remedy = "swap data.columns" if len(paths) == 1 else "put the source file first"
        raise InputError(f"{message}: {remedy}, or change data.source_lang and data.target_lang")
    log.warning(f"Warning: {message}")


def check_text_languages(paths: list[Path], corpus: Corpus, config: DataConfig) -> None:
    """For a corpus whose sides were told apart by their names or their order alone.

    With one language that the identifier lacks, the evidence is one-sided, and it only warns.
    """
    named = corpus.languages or (None, None)
    source, target = config.source_lang or named[0], config.target_lang or named[1]
    texts = {0: list(evenly(corpus.sources, _IDENTIFIED)), 1: list(evenly(corpus.targets, _IDENTIFIED))}
    if source == target or min(sum(map(len, side)) for side in texts.values()) < ENOUGH_TEXT:
        return
    if identify_columns(texts, source, target) == [(1, 0)]:
        what, remedy = f"The columns of {paths[0]}", "mend its header, or set data.columns"
        if len(paths) > 1:
            what, remedy = f"{paths[0]} and {paths[1].name}", "swap the files' contents, or change the languages"
        expected = f"{what} should be {source or '?'} -> {target or '?'}"
        if source and target and not unknown_languages(source, target):
            raise InputError(f"{expected}, but their text runs the other way: {remedy}")
        log.warning(f"Warning: {expected}, but their text seems to run the other way: {remedy}")


def warn_if_reversed(train: Corpus, name: str, held_out: Corpus) -> None:
    """By runs of letters, so it works for any language."""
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
    """Of the counts' square roots, so that the few commonest runs do not decide."""
    shared = sum(math.sqrt(count * second[key]) for key, count in first.items())
    return shared / (math.sqrt(first.total() * second.total()) or 1)
