"""The scores as a torchmetrics `Metric`, which collects translations over batches and ranks.

torchmetrics' own BLEU and chrF differ from sacrebleu's. So the scoring itself is left to `Evaluation`, which
nmt-evaluate uses too.
"""

import json
from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from nmt.evaluation.outputs import Evaluation, HeldOut, Output, Scoring


class Scoreboard(Metric):
    """Scores the validation sets, or the test sets, one after another."""

    full_state_update = False
    outputs: list[Tensor]  # each batch's, as a line of JSON, since ranks can only exchange tensors

    def __init__(self, split: str, scoring: Scoring) -> None:
        super().__init__(compute_with_cache=False)
        self.split, self.scoring = split, scoring
        self.evaluations: dict[str, Evaluation] = {}  # of the finished sets, by the prefix of their tags
        self.add_state("outputs", [], dist_reduce_fx="cat")

    def start(self, held_out: HeldOut, number: int) -> None:
        """Begins a set. The one with `number` 0 begins a new validation or test."""
        self.reset()
        self.evaluations = self.evaluations if number else {}
        self._held_out, self._prefix = held_out, f"{self.split}/{held_out.name}".rstrip("/")
        if self._prefix in self.evaluations:  # as with a user's several test loaders
            self._prefix += f"/dataloader_idx_{number}"

    def update(self, outputs: Sequence[Output]) -> None:
        line = bytearray(f"{json.dumps(outputs)}\n", "ascii")
        self.outputs.append(torch.frombuffer(line, dtype=torch.uint8).to(self.device))

    def compute(self) -> dict[str, float]:
        """Returns the present set's scores by their tags, such as `val/bleu`. All ranks must call it."""
        lines = dim_zero_cat(self.outputs).cpu().numpy().tobytes().splitlines()
        outputs = [Output(*fields) for line in lines for fields in json.loads(line)]
        evaluation = self.evaluations[self._prefix] = Evaluation.of(self._held_out, outputs, self.scoring)
        return {f"{self._prefix}/{name}": score for name, score in evaluation.main_scores.items()}
