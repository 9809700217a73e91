"""Which of two validations is the better one."""

from collections.abc import Mapping, Sequence

Merit = tuple[float, ...]


def merit(scores: Mapping[str, float], tag: str) -> Merit:
    """Higher is better. Ties fall to chrF and then to the loss, since BLEU can stay at 0 while a model learns."""
    return tuple(-scores[name] if name == "val/loss" else scores[name] for name in (tag, "val/chrf", "val/loss"))


def merits(history: Sequence[Mapping[str, float]], tag: str) -> list[Merit]:
    """The first release did not record every score."""
    return [merit(entry, tag) for entry in history if tag in entry]
