"""Whether a system beats its baseline, on the sentences that neither has seen."""

from dataclasses import dataclass

import numpy as np

from nmt.evaluation.outputs import Evaluation
from nmt.evaluation.scores import name_of_tag
from nmt.evaluation.significance import FEWEST_SENTENCES, SIGNIFICANCE_LEVEL, Resampled, p_text, paired_p_value


@dataclass(frozen=True)
class Verdict:
    """How a system compares with its baseline. The scores are empty if too few sentences are left to compare on."""

    judge: str  # the score that decides
    higher_is_better: bool
    sentences: int
    left_out: int  # because either side has trained on them
    lowercased: bool  # although the scores of the evaluation are cased
    scores: dict[str, float]
    baseline_scores: dict[str, float]
    p_values: dict[str, float]

    @property
    def gain(self) -> float:
        return self.scores[self.judge] - self.baseline_scores[self.judge]

    @property
    def headline(self) -> str:
        if not self.scores:
            return "There is no verdict on the baseline."
        p = self.p_values[self.judge]
        relation = "is better than" if (self.gain > 0) == self.higher_is_better else "is worse than"
        if p >= SIGNIFICANCE_LEVEL:
            relation = "cannot be told from"
        return f"The model {relation} the baseline: {self.gain:+.2f} {name_of_tag(self.judge)}, {p_text(p)}."

    @property
    def terms(self) -> list[str]:
        """Sentences that say how the verdict departs from the scores on all pairs."""
        total = self.sentences + self.left_out
        if total < FEWEST_SENTENCES:
            return [f"It takes at least {FEWEST_SENTENCES} sentences to tell a difference from chance."]
        if not self.scores:
            return [
                f"One of the two has trained on {self.left_out:,} of these {total:,} sentences, which leaves too few "
                "that neither has seen. Name other sentences with data.test."
            ]
        terms = []
        if self.left_out:
            terms.append(
                f"This rests on the {self.sentences:,} sentences that neither has seen in training, out of {total:,}."
            )
        if self.lowercased:
            terms.append("It uses lower-cased scores, as one of the two writes no capitals.")
        if terms:
            score, baseline_score = self.scores[self.judge], self.baseline_scores[self.judge]
            terms.append(f"On those terms the model has {score:.2f} and the baseline {baseline_score:.2f}.")
        return terms

    def figures(self) -> dict[str, float]:
        figures = {f"{name}_p_value": p for name, p in self.p_values.items()}
        figures |= {f"{name}_gain": score - self.baseline_scores[name] for name, score in self.scores.items()}
        return figures | {"compared_sentences": self.sentences}


def compare(system: Evaluation, baseline: Evaluation, seen: np.ndarray, judge: str) -> Verdict:
    """Compares two systems by the score `judge`, or else by BLEU. `seen` marks the pairs that either has trained on."""
    scoring, judge = system.scoring, judge if judge in system.scorers else "bleu"
    lowercased = not scoring.bleu.lowercase and not (_writes_capitals(system) and _writes_capitals(baseline))
    if lowercased:
        system, baseline = system.lowercased(), baseline.lowercased()
    unseen, left_out = int((~seen).sum()), int(seen.sum())
    scores, baseline_scores, p_values = {}, {}, {}
    if unseen >= FEWEST_SENTENCES:
        for name in filter(baseline.scorers.__contains__, system.scorers):
            ours, theirs = (Resampled.of(system.scorers[name], side.counts[name][~seen]) for side in (system, baseline))
            scores[name], baseline_scores[name], p_values[name] = ours.score, theirs.score, paired_p_value(ours, theirs)
    higher_is_better = system.scorers[judge].higher_is_better
    return Verdict(judge, higher_is_better, unseen, left_out, lowercased, scores, baseline_scores, p_values)


def _writes_capitals(evaluation: Evaluation) -> bool:
    """Whether the output has capitals, if the references do. A few do not count, as a model may copy them."""

    def with_capitals(lines: list[str]) -> int:
        return sum(line != line.lower() for line in lines)

    return with_capitals(evaluation.hypotheses) >= with_capitals(evaluation.corpus.targets) / 10
