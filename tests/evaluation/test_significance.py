import numpy as np
import pytest

from benchmarks.significance import alarms
from nmt.config.schema import BleuConfig
from nmt.evaluation.scores import sacrebleu_scorers
from nmt.evaluation.significance import Difference, Resampled, holm, paired_p_value

SCORERS = sacrebleu_scorers(BleuConfig(True, "13a"), None)


@pytest.mark.parametrize(
    "arms, seeds, folds, corpora, spread",
    [(2, 2, 1, 1, 0.3), (2, 3, 1, 1, 0.0), (4, 3, 1, 1, 0.1), (2, 1, 3, 1, 0.3), (2, 2, 2, 1, 0.1), (2, 1, 3, 3, 0.2)],
)
def test_equal_arms_are_called_different_about_once_in_twenty(arms, seeds, folds, corpora, spread):
    assert 0.02 <= alarms(250, arms, seeds, folds, corpora, spread) <= 0.08


@pytest.mark.parametrize("seeds, folds, corpora", [(3, 1, 1), (1, 5, 1), (1, 3, 3)])
def test_a_real_gain_is_found(seeds, folds, corpora):
    assert alarms(30, 2, seeds, folds, corpora, 0.05, gain=0.5) > 0.8


def test_one_seed_on_each_fold_gives_the_paired_t_test():
    gaps = np.array([1.0, 2.5, 1.7])
    t = gaps.mean() / (gaps.std(ddof=1) / 3**0.5)
    exact = 1 - t / (2 + t**2) ** 0.5  # for two degrees of freedom
    assert Difference.over_splits([Difference(gap, 0.1) for gap in gaps]).p_value == pytest.approx(exact, rel=0.15)


def test_the_same_sentences_in_several_splits_count_once():
    part = Difference(1.0, 0.3, 0.0, 2)
    assert Difference.over_splits([part] * 4, overlap=4).p_value == pytest.approx(part.p_value)


@pytest.mark.parametrize("sentences", [1, 9, 10])
def test_no_difference_is_significant_on_under_ten_sentences(sentences):
    right, wrong = (
        Resampled.of(SCORERS["bleu"], np.array([[8, 8, *matched, 8, 7, 6, 5]] * sentences))
        for matched in ([8, 7, 6, 5], [4, 3, 2, 1])
    )
    assert (paired_p_value(right, wrong) < 0.05) == (sentences == 10)


def test_holms_correction():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@pytest.mark.parametrize("name", SCORERS)
@pytest.mark.parametrize("output", ["the old cat sat on a mat today", "the old cat sat on", "cat"])
def test_scores_of_many_resamples_at_once_are_sacrebleus(name, output):
    scorer = SCORERS[name]
    counts = scorer.counts([output], [["the old cat sat on the mat"]])
    assert scorer.scores(counts.astype(float)) == pytest.approx([scorer.score(counts)])
