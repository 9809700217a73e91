"""The scores as torchmetrics, which sums them over batches and ranks.

torchmetrics' own BLEU and chrF differ from sacrebleu's, so these hold sacrebleu's counts. Which scores there are stands
in `sacrebleu_scorers`, in scores.py, which nmt-evaluate shares.
"""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection

from nmt.config.schema import BleuConfig
from nmt.evaluation.outputs import Evaluation, HeldOut, Output
from nmt.evaluation.scores import LENGTH_RATIOS, Scorer, length_ratio, sacrebleu_scorers


class SacreBleuScore(Metric):
    """BLEU, chrF or chrF++, whichever the `scorer` counts for."""

    full_state_update = False
    counts: Tensor

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer
        self.add_state("counts", torch.tensor(scorer.no_counts), dist_reduce_fx="sum")

    def update(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> None:
        """`references` has a list for each reference, as long as `hypotheses`."""
        self.latest = self.scorer.counts(hypotheses, references)  # by sentence, for significance tests
        self.counts += torch.from_numpy(self.latest.sum(axis=0)).to(self.device)

    def compute(self) -> Tensor:
        return torch.tensor(self.scorer.score(self.counts.cpu().numpy()), dtype=torch.float64)


class LengthRatio(SacreBleuScore):
    """The output's length over the references', in the units that the scorer counts."""

    def compute(self) -> Tensor:
        return torch.tensor(length_ratio(self.counts.tolist()), dtype=torch.float64)


class MeanLoss(Metric):
    """For each token of the references. torchmetrics' MeanMetric would drop either a NaN or the weights."""

    full_state_update = False
    loss: Tensor
    tokens: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("loss", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("tokens", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, outputs: Sequence[Output]) -> None:
        self.loss += sum(output.loss for output in outputs)
        self.tokens += sum(output.tokens for output in outputs)

    def compute(self) -> Tensor:
        return self.loss.cpu().double() / max(int(self.tokens), 1)


class Perplexity(MeanLoss):
    def compute(self) -> Tensor:
        return super().compute().clamp(max=700).exp()  # beyond which a float overflows


def text_metrics(config: BleuConfig, language: str | None, references: Sequence[str], cased: bool) -> MetricCollection:
    """Each is updated with a batch's hypotheses and references. `references` serve to choose BLEU's tokeniser."""
    scorers = sacrebleu_scorers(config, language, references, cased)
    metrics: dict[str, Metric | MetricCollection] = {name: SacreBleuScore(scorer) for name, scorer in scorers.items()}
    metrics |= {name: LengthRatio(scorers[counted_by]) for name, counted_by in LENGTH_RATIOS.items()}
    groups = [[name, *(ratio for ratio in LENGTH_RATIOS if LENGTH_RATIOS[ratio] == name)] for name in scorers]
    return MetricCollection(metrics, compute_groups=groups)  # of each group, only the first counts


class Scoreboard(nn.Module):
    """The metrics of one validation or test set, and the outputs that they have counted."""

    def __init__(self, prefix: str, held_out: HeldOut, config: BleuConfig, cased: bool) -> None:
        super().__init__()
        self.prefix, self._held_out, self._config, self._cased = prefix, held_out, config, cased
        self.of_text = text_metrics(config, held_out.direction.codes[1], held_out.corpus.targets, cased)
        self._counting = [(name, metric) for name, metric in self.of_text.items() if type(metric) is SacreBleuScore]
        self.loss = MeanLoss()
        self.perplexity = Perplexity()
        self._outputs: list[Output] = []

    def update(self, outputs: list[Output], references: Sequence[Sequence[str]]) -> None:
        self.of_text.update([output.hypothesis for output in outputs], references)
        self.loss.update(outputs)
        self.perplexity.update(outputs)
        for place, output in enumerate(outputs):
            self._outputs.append(
                output._replace(counts={name: metric.latest[place] for name, metric in self._counting})
            )

    def metrics(self) -> dict[str, Metric]:
        """By their tags."""
        by_name = dict(self.of_text.items(copy_state=False)) | {"loss": self.loss, "perplexity": self.perplexity}
        return {f"{self.prefix}/{name}": metric for name, metric in by_name.items()}

    def scores(self) -> dict[str, float]:
        """Over all ranks, which must all ask."""
        return {tag: float(metric.compute()) for tag, metric in self.metrics().items()}

    def evaluation(self) -> Evaluation:
        """The same scores, with all ranks' outputs."""
        shares = [self._outputs]
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            shares *= torch.distributed.get_world_size()
            torch.distributed.all_gather_object(shares, self._outputs)
        _, corpus, direction = self._held_out
        return Evaluation.of(corpus, chain(*shares), self._config, direction.codes[1], self._cased)
