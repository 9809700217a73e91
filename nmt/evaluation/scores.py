"""Scores from 0 to 100, against raw references. BLEU, chrF and TER are sacrebleu's.

Nothing here needs torch, so a file of translations is scored without it.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import regex
from rapidfuzz.distance import LCSseq
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric as SacreBleuMetric

from nmt.config.building import build_function
from nmt.config.schema import BleuConfig
from nmt.config.targets import TARGET
from nmt.messages import InputError, one_line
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
    "ter": "TER",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "perplexity": "perplexity",
    "length_ratio": "length in words",
    "length_ratio_chars": "length in chars",
}
_LOWER_IS_BETTER = ("ter", "loss", "perplexity")


def length_ratio(summed_counts: Sequence[int]) -> float:
    output, reference = summed_counts[:2]
    return output / max(reference, 1)


class Scorer:
    """One of sacrebleu's scores, as counts by sentence, which add up exactly over any grouping."""

    def __init__(self, metric: SacreBleuMetric) -> None:
        self.metric, self.higher_is_better = metric, not isinstance(metric, TER)
        self.no_counts = np.zeros_like(metric._extract_corpus_statistics(["a"], [["a"]])[0])  # of no sentence

    def counts(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]], sources: Sequence[str] = ()
    ) -> np.ndarray:
        """Returns [sentences, counts]. `references` has a list for each reference, as long as `hypotheses`."""
        if any(len(lines) != len(hypotheses) for lines in references):  # sacrebleu would cut them short in silence
            raise ValueError("There must be as many references as hypotheses")
        counts = self.metric._extract_corpus_statistics(hypotheses, references) if hypotheses else []
        return np.array(counts, self.no_counts.dtype).reshape(-1, len(self.no_counts))

    def score(self, counts: np.ndarray) -> float:
        return self.metric._compute_score_from_stats(counts.reshape(-1, len(self.no_counts)).sum(axis=0).tolist()).score

    def scores(self, totals: np.ndarray) -> np.ndarray:
        """Returns the score of each row of summed counts."""
        if isinstance(self.metric, BLEU | CHRF) and totals.all():  # else a formula has special cases
            return _bleu(totals) if isinstance(self.metric, BLEU) else _chrf(totals, self.metric.beta)
        return np.array([self.score(row) for row in totals])

    def sentence_scores(self, counts: np.ndarray) -> list[float]:
        """Returns each sentence's own score. BLEU then skips the lengths of which a short sentence has no n-gram."""
        metric = copy(self.metric)
        if isinstance(metric, BLEU):
            metric.effective_order = True
        return [metric._compute_score_from_stats(row).score for row in counts.tolist()]

    def words(self, line: str) -> list[str]:
        """Returns the line's words, as the metric sees them."""
        return self.metric._preprocess_segment(line).split()

    def signature(self, references: int) -> str:
        self.metric.num_refs = references
        return str(self.metric.get_signature())


class OwnScorer(Scorer):
    """The user's metric. Its counts are each sentence's score and a 1, so that the corpus gets their mean."""

    def __init__(self, name: str, function: Callable[..., Any], description: str = "") -> None:
        self._key, self._function, self._description = f"metrics.{name}", function, description
        unbound = getattr(function, "func", function)  # a function comes with its arguments bound
        self.higher_is_better = bool(getattr(unbound, "higher_is_better", True))
        self.no_counts = np.zeros(2)

    def __deepcopy__(self, _: Any) -> Self:
        return self  # averaging copies the whole module, and a learnt metric may take gigabytes

    def counts(
        self, hypotheses: Sequence[str], references: Sequence[Sequence[str]], sources: Sequence[str] = ()
    ) -> np.ndarray:
        by_sentence = [list(lines) for lines in zip(*references, strict=True)]
        returned = self._function(list(sources), list(hypotheses), by_sentence) if hypotheses else []
        try:
            scores = np.array([float(score) for score in returned])
        except (TypeError, ValueError):
            scores = None
        if scores is None or len(scores) != len(hypotheses) or not np.isfinite(scores).all():
            cause = f"{self._key} must return a number for each of the {len(hypotheses):,} sentences"
            raise InputError(f"{cause}, not {one_line(repr(returned)):.60}", key=self._key)
        return np.column_stack([scores, np.ones(len(scores))])

    def score(self, counts: np.ndarray) -> float:
        total, sentences = counts.reshape(-1, 2).sum(axis=0).tolist()
        return total / max(sentences, 1)

    def scores(self, totals: np.ndarray) -> np.ndarray:
        return totals[:, 0] / totals[:, 1]

    def sentence_scores(self, counts: np.ndarray) -> list[float]:
        return counts[:, 0].tolist()

    def signature(self, references: int) -> str:
        return f"nrefs:{references}|{self._description}"


def own_scorers(metrics: Mapping[str, Any]) -> dict[str, Scorer]:
    """Builds the scorers that the `metrics.*` settings name."""
    scorers: dict[str, Scorer] = {}
    for name, settings in metrics.items():
        key = f"metrics.{name}"
        if name in (*SCORE_NAMES, "loss", "samples", "attention") or name.startswith("best_") or "signature" in name:
            raise InputError(f"{key} has the name of one of nmt's own scores", key=key, remedy="choose another")
        if settings:
            arguments = (f"{x}:{json.dumps(value)}" for x, value in settings.items() if x != TARGET)
            scorers[name] = OwnScorer(name, build_function(key, settings), "|".join([settings[TARGET], *arguments]))
    return scorers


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
    """Returns the built-in scorers, by name.

    BLEU's tokeniser follows the script: the language's if that needs one of its own, and else the references'.
    """
    by_language = _TOKENIZERS.get(script_of(target_lang) or "")
    tokenize = config.tokenize or by_language or _TOKENIZERS.get(main_script(references) or "", "13a")

    def bleu(lowercase: bool) -> Scorer:
        try:
            return Scorer(BLEU(lowercase=lowercase, tokenize=tokenize, force=True))
        except (RuntimeError, ImportError, OSError) as error:
            raise InputError(
                f"bleu.tokenize={tokenize} cannot be used: {one_line(error)}", key="bleu.tokenize"
            ) from error

    scorers = {}
    cases = {"": config.lowercase, "_cased": False} if cased else {"": config.lowercase}
    for suffix, lowercase in cases.items():
        scorers[f"bleu{suffix}"] = bleu(lowercase)
        scorers[f"chrf{suffix}"] = Scorer(CHRF(lowercase=lowercase))
        scorers[f"chrfpp{suffix}"] = Scorer(CHRF(lowercase=lowercase, word_order=2))
    unspaced = tokenize in ("zh", "char", "ja-mecab")
    ter = TER(normalized=unspaced, asian_support=unspaced, case_sensitive=not config.lowercase)
    return scorers | {"ter": Scorer(ter)}


def sacrebleu_command(config: BleuConfig, bleu: Scorer, references: int) -> str:
    """Returns the command that gives the same BLEU and chrF, in a folder with an evaluation's text files."""
    files = ["references.txt", *(f"references{number}.txt" for number in range(2, references + 1))]
    tokenize = tokenizer_in(bleu.signature(references))
    case = " -lc --chrf-lowercase" if config.lowercase else ""
    return f"sacrebleu {' '.join(files)} -i hypotheses.txt -m bleu chrf -w 2 -tok {tokenize}{case}"


def tokenizer_in(signature: str) -> Any:
    """Returns the `bleu.tokenize` that a signature of BLEU names."""
    named = regex.search(r"tok:(\w+(-mecab)?)", signature)
    return named and named[1]


def words(line: str) -> list[str]:
    """Returns a line's words. In a script without spaces, each character counts as one."""
    return _WORD.findall(line)


def rouge(hypotheses: Sequence[str], references: Sequence[Sequence[str]], lowercase: bool) -> dict[str, np.ndarray]:
    """Returns each sentence's ROUGE-1, -2 and -L, against its best reference."""
    scores = []
    for lines in zip(hypotheses, *references, strict=True):
        output, *others = (words(line.lower() if lowercase else line) for line in lines)
        scores.append(np.max([_f_scores(output, other) for other in others], axis=0))
    return dict(zip(("rouge1", "rouge2", "rougeL"), 100 * np.array(scores).T, strict=True))


def _f_scores(a: list[str], b: list[str]) -> list[float]:
    """Returns the F-scores of two sentences' words, pairs of words, and words in the same order."""
    units: list[tuple[Counter[Any], Counter[Any]]]
    units = [(Counter(a), Counter(b)), (Counter(pairwise(a)), Counter(pairwise(b)))]
    scores = [2 * (x & y).total() / max(x.total() + y.total(), 1) for x, y in units]
    return [*scores, 2 * LCSseq.similarity(a, b) / max(len(a) + len(b), 1)]


@dataclass(frozen=True)
class Ranking:
    """Orders results by one score, such as `val/bleu`."""

    tag: str
    lower_is_better: bool

    @classmethod
    def of(cls, tag: str, own_lower_is_better: Collection[str] = ()) -> Self:
        """`own_lower_is_better` names those of the user's metrics of which less is better."""
        return cls(tag, tag.rpartition("/")[2] in (*_LOWER_IS_BETTER, *own_lower_is_better))

    def value(self, score: float) -> float:
        """Returns the score, with the sign that makes more better."""
        return -score if self.lower_is_better else score

    def key(self, scores: Mapping[str, float]) -> RankingKey:
        """Returns a key that is higher for better scores. Ties fall to chrF and the loss, as BLEU can stay at 0."""
        return self.value(scores[self.tag]), scores["val/chrf"], -scores["val/loss"]

    def keys(self, history: Sequence[Mapping[str, float]]) -> list[RankingKey]:
        """Returns the key of each validation that has the score. The first release did not record every score."""
        return [self.key(entry) for entry in history if self.tag in entry]


def names_to_print(present: Container[str], lowercase: bool, own: Collection[str] = ()) -> dict[str, str]:
    """Returns each score's label. Without `lowercase` the plain scores are cased, so the cased ones are left out."""
    names = {key: name for key, name in SCORE_NAMES.items() if key in present and (lowercase or "cased" not in key)}
    return names | {name: name for name in own}


def name_of_tag(tag: str) -> str:
    """Returns the label of a score, such as BLEU for `val/bleu` or `bleu`."""
    name = tag.rpartition("/")[2]
    return SCORE_NAMES.get(name, name)


def score_text(scores: Mapping[str, float], tag: str) -> str:
    return f"{name_of_tag(tag)} {scores.get(tag, math.nan):.2f}"
