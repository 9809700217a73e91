"""Beam search: follow several partial translations at once, and keep the likeliest whole one.

A finished hypothesis keeps its place in the beam, and only the live ones cost any work.
"""

from typing import NamedTuple

import numpy as np

from nmt.search.decoding import Candidates, Decoding, Hypothesis, Rules
from nmt.text import BOS, EOS


class Beam(NamedTuple):
    """The live hypotheses of all sentences, one a row, grouped by sentence."""

    sentence: np.ndarray  # [R]
    tokens: np.ndarray  # [R, steps so far + 1], from BOS
    total: np.ndarray  # [R], log-probability
    parent: np.ndarray  # [R], the row that it continues

    def select(self, rows: np.ndarray) -> "Beam":
        return Beam(*(part[rows] for part in self))


class Finished:
    def __init__(self, sentences: int, n_best: int, length_penalty: float) -> None:
        self.n_best, self.length_penalty = n_best, length_penalty
        self.best: list[list[Hypothesis]] = [[] for _ in range(sentences)]
        self.counts = np.zeros(sentences, int)
        self.to_beat = np.full(sentences, -np.inf)

    def add(self, beam: Beam) -> None:
        for sentence, tokens, total, _ in zip(*(part.tolist() for part in beam), strict=True):
            best = self.best[sentence]
            best.append(Hypothesis(tokens[1:-1], total))
            best.sort(key=lambda hypothesis: -hypothesis.score(self.length_penalty))
            del best[self.n_best :]
            self.counts[sentence] += 1
            if len(best) == self.n_best:
                self.to_beat[sentence] = best[-1].score(self.length_penalty)

    def could_improve(self, beam: Beam, limits: np.ndarray) -> np.ndarray:
        """[R]: whether the row's sentence has a live hypothesis that, at no further cost, would enter its list."""
        return (_leaders(beam, len(limits)) / (limits + 1) ** self.length_penalty > self.to_beat)[beam.sentence]

    def shortfall(self, beam: Beam) -> np.ndarray:
        """[R]: how far the row is behind its sentence's best hypothesis. A finished one counts at the same length."""
        at_pace = self.to_beat * (beam.tokens.shape[1] - 1) ** self.length_penalty
        return np.maximum(at_pace, _leaders(beam, len(at_pace)))[beam.sentence] - beam.total


def beam_search(
    decoding: Decoding, rules: Rules, beam_size: int, length_penalty: float, n_best: int = 1, margin: float = np.inf
) -> list[list[Hypothesis]]:
    """Up to `n_best` hypotheses for each sentence, best first. `margin` spares lists, which need their runners-up."""
    sentences = np.arange(len(rules.limits))
    beam = Beam(sentences, np.full((len(sentences), 1), BOS), np.zeros(len(sentences), np.float32), sentences)
    finished = Finished(len(sentences), n_best, length_penalty)
    while len(beam.sentence):
        candidates, decoding = rules.candidates(decoding.select(beam.parent), beam.tokens, beam.sentence, beam_size)
        beam = _extend(beam, candidates, room=beam_size - finished.counts)
        if (ended := beam.tokens[:, -1] == EOS).any():
            finished.add(beam.select(ended))
            beam = beam.select(~ended)
        useful = finished.could_improve(beam, rules.limits)
        if n_best == 1:
            useful &= finished.shortfall(beam) <= margin
        beam = beam if useful.all() else beam.select(useful)
    return finished.best


def _leaders(beam: Beam, sentences: int) -> np.ndarray:
    """Each sentence's highest total among its live hypotheses."""
    totals = np.full(sentences, -np.inf, np.float32)
    np.maximum.at(totals, beam.sentence, beam.total)
    return totals


def _extend(beam: Beam, candidates: Candidates, room: np.ndarray) -> Beam:
    """Each sentence's `room` best continuations."""
    width = candidates.tokens.shape[1]
    totals, sentence = (beam.total[:, None] + candidates.log_probs).ravel(), beam.sentence.repeat(width)
    order = np.lexsort((-totals, sentence))  # `sentence` is sorted already, so it stays as it is
    rank = np.arange(len(order)) - sentence.searchsorted(sentence)
    taken = np.sort(order[(rank < room[sentence]) & np.isfinite(totals[order])])
    parent = taken // width
    longer = np.concatenate([beam.tokens[parent], candidates.tokens.ravel()[taken, None]], axis=1)
    return Beam(sentence[taken], longer, totals[taken], parent)
