"""Text that is not yet fit to be scored: in subword pieces, tokenised, or with a model's special tokens left in."""

import re
from collections.abc import Callable, Iterator, Sequence

from nmt.text import evenly

_SAMPLE = 1000  # lines
_MOST_SHARE = 0.02  # of the lines, that have a mark of pieces by chance
# Each mark of pieces, and how to join them: subword-nmt's, SentencePiece's and OpenNMT's.
_JOINERS: dict[re.Pattern[str], Callable[[str], str]] = {
    re.compile(r"\S@@ "): lambda line: re.sub(r"@@(?: |$)", "", line),
    re.compile("^▁"): lambda line: line.replace(" ", "").replace("▁", " ").strip(),
    re.compile("￭ | ￭"): lambda line: re.sub(" ?￭ ?", "", line),
}
_LEFTOVERS = {
    "are still in subword pieces, marked with {}": re.compile(r"@@(?: |$)|▁|￭|Ġ|(?<= )##(?=\w)"),
    "have a model's special tokens, such as {}": re.compile(
        r"</?s>|<(?:pad|eos|bos|\|\w+\|)>|\[(?:SEP|CLS|PAD)\]|__[a-z]{2,3}__|>>\w+<<"
        r"|\b[a-z]{3}_[A-Z][a-z]{3}\b|^[a-z]{2}_[A-Z]{2} "
    ),
    "seem tokenised, with a space before {}": re.compile(r"(?<=\w) (?:[.,](?: |$)|n't\b|'s\b|&apos;)"),
}


def joiner_for(references: Sequence[str]) -> Callable[[str], str] | None:
    """Returns what joins the pieces of a line into words, if these references are in pieces."""
    sample = evenly(references, _SAMPLE)
    for mark, join in _JOINERS.items():
        if sum(bool(mark.search(line)) for line in sample) > _MOST_SHARE * len(sample):
            return join
    return None


def leftovers(outputs: Sequence[str], references: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yields what many more outputs than references have, with the number of those outputs."""
    for description, pattern in _LEFTOVERS.items():
        found = [match[0].strip() for match in map(pattern.search, outputs) if match]
        if len(found) > max(1, len(outputs) / 100) + 2 * sum(bool(pattern.search(line)) for line in references):
            yield len(found), description.format(found[0])
