"""The one check that ends every way of translating, and the reasons for which a sentence is doubted."""

from collections import Counter

from nmt.documents.protecting import Protected
from nmt.text import SYMBOLS, UNK
from nmt.text.alphabet import NUMBER_OR_SIGN
from nmt.text.spans import UNIT

REASONS = {
    "cut": "It was cut off before its end",
    "foreign": "It was copied, as the model does not know its script",
    "lost": "The model left out a number, sign or code, which was put back and may be in the wrong place",
    "added": "The model wrote a number or sign that the original does not have",
    "adapted": "It is from the memory, adapted to this sentence's numbers, capitals or marks",
    "unsure": "The model is unsure of it",
}

# A translation that fails is searched for again, and the best of this many that passes is taken ...
SECOND_BEAM = 8
SECOND_MARGIN = 5.0  # ... unless its log-probability is this much lower


def fault_in(output: str, sentence: Protected) -> str | None:
    """Returns `lost` or `added` unless the model wrote just the numbers, signs and placeholders that it read."""
    if sentence.free is None or sentence.copied is not None:
        return None
    written = NUMBER_OR_SIGN.findall(output.replace(SYMBOLS[UNK], ""))
    spans = (unit.read for unit in sentence.units if unit.kept is not None and not unit.reads_its_term)
    if (wanted := NUMBER_OR_SIGN.findall(" ".join(spans))) and Counter(wanted) - Counter(written):
        return "lost"
    if any(x.spellings and not {*x.spellings} & {*UNIT.findall(output.lower())} for x in sentence.units):
        return "lost"
    further = Counter(written) - Counter(NUMBER_OR_SIGN.findall(sentence.read)) if written else ()
    return "added" if any(item.strip(sentence.free) for item in further) else None
