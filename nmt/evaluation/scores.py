"""Scores from 0 to 100, against raw references. BLEU and chrF are sacrebleu's.

Nothing here needs torch, so a file of translations is scored without it.
"""

import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import regex
from rapidfuzz.distance import LCSseq
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric as SacreBleuMetric

from nmt.config.schema import BleuConfig
from nmt.messages import InputError
from nmt.text.languages import UNSPACED, letters_of, main_script, script_of

# By script. sacrebleu's own choice for Japanese and Korean needs MeCab, and a score should not depend on what is
# installed.
_TOKENIZERS = dict.fromkeys((*UNSPACED, "Kore", "Hang"), "char") | dict.fromkeys(("Hani", "Hans", "Hant"), "zh")
# Each from the first two counts of one score. They stand beside the scores, since padding would raise chrF.
LENGTH_RATIOS = {"length_ratio": "bleu", "length_ratio_chars": "chrf"}

_UNSPACED = letters_of(*UNSPACED)
_WORD = regex.compile(rf"{_UNSPACED}|(?:(?!{_UNSPACED})[\p{{L}}\p{{N}}\p{{M}}])+")

RankingKey = tuple[float, ...]

SCORE_NAMES = {
    "bleu": "BLEU",
    "bleu_cased": "cased BLEU",
    "chrf": "chrF",
    "chrf_cased": "cased chrF",
    "chrfpp": "chrF++",
    "chrfpp_cased": "cased chrF++",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "perplexity": "perplexity",
    "length_ratio": "length in words",
    "length_ratio_chars": "length in chars",
}
LOWER_IS_BETTER = {"loss", "perplexity"}


def length_ratio(summed_counts: Sequence[int]) -> float:
    output, reference = summed_counts[:2]
    return output / max(reference, 1)


class Scorer:
    """One of sacrebleu's scores, as counts by sentence, which add up exactly over any grouping."""

    def __init__(self, metric: SacreBleuMetric) -> None:
        self.metric = metric
        self.no_counts = np.zeros_like(metric._extract_corpus_statistics(["a"], [["a"]])[0])  # of no sentence

    def counts(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
        """[sentences, counts]"""
        if any(len(lines) != len(hypotheses) for lines in references):  # sacrebleu would cut them short in silence
            raise ValueError("There must be as many references as hypotheses")
        counts = self.metric._extract_corpus_statistics(hypotheses, references) if hypotheses else []
        return np.array(counts, self.no_counts.dtype).reshape(-1, len(self.no_counts))

    def score(self, counts: np.ndarray) -> float:
        return self.metric._compute_score_from_stats(counts.reshape(-1, len(self.no_counts)).sum(axis=0).tolist()).score

    def scores(self, totals: np.ndarray) -> np.ndarray:
        """For many rows of summed counts at once."""
        if isinstance(self.metric, BLEU | CHRF) and totals.all():  # else a formula has special cases
            return _bleu(totals) if isinstance(self.metric, BLEU) else _chrf(totals, self.metric.beta)
        return np.array([self.score(row) for row in totals])

    def words(self, line: str) -> list[str]:
        """As the metric sees them."""
        return self.metric._preprocess_segment(line).split()

    def signature(self, references: int) -> str:
        self.metric.num_refs = references
        return str(self.metric.get_signature())


def _bleu(totals: np.ndarray) -> np.ndarray:
    length, reference_length, matched, written = totals[:, 0], totals[:, 1], totals[:, 2:6], totals[:, 6:]
    return 100 * np.exp(np.log(matched / written).mean(axis=1) + np.minimum(1 - reference_length / length, 0))


def _chrf(totals: np.ndarray, beta: float) -> np.ndarray:
    written, in_reference, matched = totals[:, 0::3], totals[:, 1::3], totals[:, 2::3]
    precision, recall = (matched / written).mean(axis=1), (matched / in_reference).mean(axis=1)
    return 100 * (1 + beta**2) * precision * recall / (beta**2 * precision + recall)


def sacrebleu_scorers(
    config: BleuConfig, target_lang: str | None, references: Sequence[str] = (), cased: bool = False
) -> dict[str, Scorer]:
    """The scores of every validation, test and evaluation, by name. A new one goes here.

    BLEU's tokeniser follows the script: the language's if that needs one of its own, and else the references'.
    """
    by_language = _TOKENIZERS.get(script_of(target_lang) or "")
    tokenize = config.tokenize or by_language or _TOKENIZERS.get(main_script(references) or "", "13a")

    def bleu(lowercase: bool) -> Scorer:
        try:
            return Scorer(BLEU(lowercase=lowercase, tokenize=tokenize, force=True))
        except (RuntimeError, ImportError, OSError) as error:
            raise InputError(f"bleu.tokenize={tokenize} cannot be used: {' '.join(str(error).split())}") from error

    scorers = {}
    cases = {"": config.lowercase, "_cased": False} if cased else {"": config.lowercase}
    for suffix, lowercase in cases.items():
        scorers[f"bleu{suffix}"] = bleu(lowercase)
        scorers[f"chrf{suffix}"] = Scorer(CHRF(lowercase=lowercase))
        scorers[f"chrfpp{suffix}"] = Scorer(CHRF(lowercase=lowercase, word_order=2))
    return scorers


def sacrebleu_command(config: BleuConfig, bleu: Scorer, references: int) -> str:
    """Gives the same BLEU and chrF, in a folder that holds an evaluation's text files."""
    files = ["references.txt", *(f"references{number}.txt" for number in range(2, references + 1))]
    tokenize = tokenizer_in(bleu.signature(references))
    case = " -lc --chrf-lowercase" if config.lowercase else ""
    return f"sacrebleu {' '.join(files)} -i hypotheses.txt -m bleu chrf -w 2 -tok {tokenize}{case}"


def tokenizer_in(signature: str) -> Any:
    """The `bleu.tokenize` that a signature of BLEU names."""
    named = regex.search(r"tok:(\w+(-mecab)?)", signature)
    return named and named[1]


def words(line: str) -> list[str]:
    """In a script without spaces, each character counts as one."""
    return _WORD.findall(line)


def rouge(hypotheses: Sequence[str], references: Sequence[Sequence[str]], lowercase: bool) -> dict[str, float]:
    """The mean over sentences, each against its best reference."""
    scores = []
    for lines in zip(hypotheses, *references, strict=True):
        output, *others = (words(line.lower() if lowercase else line) for line in lines)
        scores.append(np.max([_f_scores(output, other) for other in others], axis=0))
    return dict(zip(("rouge1", "rouge2", "rougeL"), (100 * np.mean(scores, axis=0)).tolist(), strict=True))


def _f_scores(a: list[str], b: list[str]) -> list[float]:
    """Twice what two sentences share over what they hold: in words, pairs of words, and words in the same order."""
    units: list[tuple[Counter[Any], Counter[Any]]]
    units = [(Counter(a), Counter(b)), (Counter(pairwise(a)), Counter(pairwise(b)))]
    scores = [2 * (x & y).total() / max(x.total() + y.total(), 1) for x, y in units]
    return [*scores, 2 * LCSseq.similarity(a, b) / max(len(a) + len(b), 1)]


def merit(tag: str, score: float) -> float:
    """The score, with the sign that makes more better."""
    return -score if tag.rpartition("/")[2] in LOWER_IS_BETTER else score


def ranking_key(scores: Mapping[str, float], tag: str) -> RankingKey:
    """Higher is better. Ties fall to chrF and then to the loss, since BLEU can stay at 0 while a model learns."""
    return tuple(merit(name, scores[name]) for name in (tag, "val/chrf", "val/loss"))


def ranking_keys(history: Sequence[Mapping[str, float]], tag: str) -> list[RankingKey]:
    """The first release did not record every score."""
    return [ranking_key(entry, tag) for entry in history if tag in entry]


def names_to_print(present: Container[str], lowercase: bool) -> dict[str, str]:
    """Without `lowercase` the plain scores are cased already, and the cased ones would only repeat them."""
    return {key: name for key, name in SCORE_NAMES.items() if key in present and (lowercase or "cased" not in key)}


def name_of_tag(tag: str) -> str:
    return SCORE_NAMES.get(tag.partition("/")[2], "loss")


def score_text(scores: Mapping[str, float], tag: str) -> str:
    return f"{name_of_tag(tag)} {scores.get(tag, math.nan):.2f}"
