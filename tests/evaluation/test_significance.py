import numpy as np
import pytest

from nmt.config.schema import BleuConfig
from nmt.evaluation.scores import sacrebleu_scorers
from nmt.evaluation.significance import Resampled, holm, p_value_over_seeds, paired_p_value

SCORERS = sacrebleu_scorers(BleuConfig(True, "13a"), None)
SENTENCES = 100


def simulated_arms(random, arms, seeds, between_seeds, gain=0.0):
    """Sentences differ in difficulty, seeds in skill, and each seed has its own luck with each sentence."""
    lengths, difficulty = random.integers(5, 20, (SENTENCES, 1)), random.normal(0, 1, (SENTENCES, 1))
    written = lengths - np.arange(4)

    def output(skill):
        skill += random.normal(0, between_seeds) + random.normal(0, 0.7, (SENTENCES, 1))
        matched = random.binomial(written, (1 / (1 + np.exp(difficulty - 1 - skill))) ** np.arange(1, 5))
        return Resampled.of(SCORERS["bleu"], np.hstack([lengths, lengths, matched, written]))

    return [[output(gain if arm else 0.0) for _ in range(seeds)] for arm in range(arms)]


def alarms(trials, arms, seeds, between_seeds, gain=0.0):
    """How often any arm is called different from the first."""
    random, count = np.random.default_rng(0), 0
    for _ in range(trials):
        baseline, *others = simulated_arms(random, arms, seeds, between_seeds, gain)
        count += min(holm([p_value_over_seeds(arm, baseline) for arm in others])) < 0.05
    return count / trials


@pytest.mark.parametrize("arms, seeds, between_seeds", [(2, 2, 0.3), (2, 3, 0.0), (4, 3, 0.1)])
def test_equal_arms_are_called_different_about_once_in_twenty(arms, seeds, between_seeds):
    assert 0.02 <= alarms(250, arms, seeds, between_seeds) <= 0.08


def test_a_real_gain_is_found():
    assert alarms(30, 2, 3, 0.05, gain=0.5) > 0.8


@pytest.mark.parametrize("sentences", [1, 9, 10])
def test_no_difference_is_significant_on_under_ten_sentences(sentences):
    right, wrong = (
        Resampled.of(SCORERS["bleu"], np.array([[8, 8, *matched, 8, 7, 6, 5]] * sentences))
        for matched in ([8, 7, 6, 5], [4, 3, 2, 1])
    )
    for p_value in (paired_p_value(right, wrong), p_value_over_seeds([right] * 2, [wrong] * 2)):
        assert (p_value < 0.05) == (sentences == 10)


def test_holms_correction():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@pytest.mark.parametrize("name", SCORERS)
@pytest.mark.parametrize("output", ["the old cat sat on a mat today", "the old cat sat on", "cat"])
def test_scores_of_many_resamples_at_once_are_sacrebleus(name, output):
    scorer = SCORERS[name]
    counts = scorer.counts([output], [["the old cat sat on the mat"]])
    assert scorer.scores(counts.astype(float)) == pytest.approx([scorer.score(counts)])
