"""Sampling and MBR, with a trained model."""

import pytest

from nmt import InputError, Translator
from tests.support import (
    call,
    reversal_pairs,
)


def test_sampling_and_mbr_are_seeded_and_a_beam_turns_them_off(barely_trained):
    sentences = [source for source, _ in reversal_pairs(12, seed=5)]
    one, again, other = (call("translate", barely_trained, "--sample", "--seed", n, *sentences).out for n in (1, 1, 2))
    assert one == again != other
    plain, mbr = Translator.load(barely_trained), Translator.load([barely_trained] * 2, mbr_samples=8)
    found = mbr.translate(sentences)
    assert found[3:5] == mbr.translate(sentences[3:5]) == plain.translate(sentences[3:5], mbr_samples=8)
    assert found == call("translate", barely_trained, "--mbr", 8, *sentences).out.splitlines()
    assert mbr.translate(sentences, beam_size=1) == plain.translate(sentences) != found
    with pytest.raises(InputError, match="choose one"):
        plain.translate(sentences, sample=True, mbr_samples=4)


def test_samples_are_listed_best_first(barely_trained):
    (found,) = Translator.load(barely_trained).translate_n_best(["ba ca da fa"], 8, sample=True)
    scores = [one.score for one in found]
    assert len(set(scores)) > 2 and scores == sorted(scores, reverse=True)
