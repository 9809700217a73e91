"""Beam search. A finished hypothesis keeps its place in the beam, and only the live ones cost any work."""

from typing import NamedTuple

import torch
from torch import Tensor

from nmt.search.decoding import Decoding, Hypothesis
from nmt.search.rules import Rules
from nmt.text.symbols import BOS, EOS


class Beam(NamedTuple):
    """The live hypotheses of all sentences, one a row, grouped by sentence."""

    sentence: Tensor  # [R]
    tokens: Tensor  # [R, steps so far + 1], from BOS
    total: Tensor  # [R], log-probability

    def select(self, rows: Tensor) -> "Beam":
        return Beam(*(part[rows] for part in self))


class Finished:
    def __init__(self, sentences: int, n_best: int, length_penalty: float) -> None:
        self.n_best, self.length_penalty = n_best, length_penalty
        self.best: list[list[Hypothesis]] = [[] for _ in range(sentences)]
        self.counts = [0] * sentences
        self.to_beat = [-torch.inf] * sentences

    def add(self, beam: Beam) -> None:
        for sentence, tokens, total in zip(*(part.tolist() for part in beam), strict=True):
            best = self.best[sentence]
            best.append(Hypothesis(tokens[1:-1], total))
            best.sort(key=lambda hypothesis: -hypothesis.score(self.length_penalty))
            del best[self.n_best :]
            self.counts[sentence] += 1
            if len(best) == self.n_best:
                self.to_beat[sentence] = best[-1].score(self.length_penalty)

    def could_improve(self, beam: Beam, limits: Tensor) -> Tensor:
        """[R]: whether the row's sentence has a live hypothesis that, at no further cost, would enter its list."""
        at_best = beam.total / (limits[beam.sentence] + 1) ** self.length_penalty
        hopeful = at_best > at_best.new_tensor(self.to_beat)[beam.sentence]
        return torch.isin(beam.sentence, beam.sentence[hopeful])

    def at_pace(self, length: int) -> list[float]:
        """For each sentence, the log-probability with which `length` tokens would tie with its list."""
        return [score * length**self.length_penalty for score in self.to_beat]


def beam_search(
    decoding: Decoding,
    rules: Rules,
    limits: Tensor,
    beam_size: int,
    length_penalty: float,
    n_best: int = 1,
    margin: float = torch.inf,
) -> list[list[Hypothesis]]:
    """Up to `n_best` hypotheses for each sentence, best first. `margin` spares lists, which need their runners-up."""
    sentences = torch.arange(len(limits), device=limits.device)
    beam = Beam(sentences, torch.full_like(sentences, BOS).unsqueeze(1), torch.zeros_like(sentences, dtype=torch.float))
    finished = Finished(len(limits), n_best, length_penalty)
    while len(beam.sentence):
        previous, written = beam.tokens[:, -1], beam.tokens.size(1) - 1
        log_probs, _, decoding = decoding.advance(previous)
        log_probs = rules.apply(log_probs, previous, limits[beam.sentence] == written)
        beam, parents = _extend(beam, log_probs, beam_size, room=beam_size - limits.new_tensor(finished.counts))
        ended = beam.tokens[:, -1] == EOS
        finished.add(beam.select(ended))
        beam, parents = beam.select(~ended), parents[~ended]
        useful = finished.could_improve(beam, limits)
        if n_best == 1:
            useful &= _shortfall(beam, finished) <= margin
        beam, decoding = beam.select(useful), decoding.select(parents[useful])
    return finished.best


def _shortfall(beam: Beam, finished: Finished) -> Tensor:
    """[R]: how far the row is behind its sentence's best hypothesis, live or finished."""
    leaders = beam.total.new_tensor(finished.at_pace(beam.tokens.size(1) - 1))
    return leaders.scatter_reduce(0, beam.sentence, beam.total, "amax")[beam.sentence] - beam.total


def _extend(beam: Beam, log_probs: Tensor, beam_size: int, room: Tensor) -> tuple[Beam, Tensor]:
    """Each sentence's `room` best continuations, and the row that each one continues."""
    width = min(beam_size, log_probs.size(1))
    gains, tokens = log_probs.topk(width)  # [R, width]
    first_row = torch.searchsorted(beam.sentence, torch.arange(len(room), device=room.device))
    place = torch.arange(len(beam.sentence), device=room.device) - first_row[beam.sentence]
    table = gains.new_full((len(room), beam_size, width), -torch.inf)
    table[beam.sentence, place] = beam.total.unsqueeze(1) + gains
    totals, choices = table.flatten(1).topk(beam_size)  # [sentences, beam]
    taken = totals.isfinite() & (torch.arange(beam_size, device=room.device) < room.unsqueeze(1))
    sentence, choice = taken.nonzero()[:, 0], choices[taken]
    parents = first_row[sentence] + choice // width
    longer = torch.cat([beam.tokens[parents], tokens[parents, choice % width].unsqueeze(1)], dim=1)
    return Beam(sentence, longer, totals[taken]), parents
