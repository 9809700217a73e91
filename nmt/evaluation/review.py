"""The training pairs that a trained model finds least likely, which are often misaligned or mistyped."""

from pathlib import Path

from nmt.data.corpus import Corpus
from nmt.inference.engine import Engine
from nmt.storage import write_csv
from nmt.text.symbols import PAD


def write_review(path: Path, engine: Engine, corpus: Corpus, count: int) -> None:
    scores: dict[int, float] = {}
    for batch in engine.batches(corpus.sources, corpus.targets):
        assert batch.target is not None
        totals = zip(
            batch.rows, engine.log_probabilities(batch), (batch.target != PAD).sum(axis=1).tolist(), strict=True
        )
        scores |= {row: total / tokens for row, total, tokens in totals}
    assert corpus.lines is not None
    worst = sorted(scores, key=scores.__getitem__)[:count]
    rows = [[corpus.lines[row], round(scores[row], 3), corpus.sources[row], corpus.targets[row]] for row in worst]
    write_csv(path, [["line", "log_probability_per_token", "source", "target"], *rows], mark=True)
