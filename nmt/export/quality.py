"""How good a model is, in words for someone who has never met a score."""

from collections.abc import Mapping
from typing import Any

from nmt.text.tokenizers import Direction

# From the least chrF that earns it.
_VERDICTS = (
    (60, "On everyday text like its training text, it is often right"),
    (40, "It often gives the gist, with mistakes in most sentences"),
    (0, "It is weak: it may get some words right, but most sentences are wrong"),
)


def quality_note(scores: Mapping[str, Any], direction: Direction, main: Direction) -> str:
    pairs, group = scores.get("data/train_pairs"), "" if direction == main else "-".join(direction) + "/"
    origin = "This is a small machine translator" + (f", trained on {pairs:,} sentence pairs." if pairs else ".")
    chrf = scores.get(f"test/{group}chrf", scores.get(f"val/{group}chrf"))
    if chrf is None:
        return f"{origin} Its quality has not been measured."
    verdict = next(text for least, text in _VERDICTS if chrf >= least)
    return f"{origin} {verdict} (chrF {chrf:.0f} out of 100, on sentences held back from training)."
