"""A run's tokenizers: learnt from its corpora, or a parent's, extended so that they can write the new text."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nmt.config.parsing import Flag
from nmt.config.schema import Config
from nmt.corpus.mixture import Part
from nmt.messages import counted
from nmt.text.alphabet import Alphabet
from nmt.text.language_codes import with_language_codes
from nmt.text.pretrained import PretrainedTokenizer
from nmt.text.tokenizers import Tokenizers

log = logging.getLogger(__name__)

SIDES = ("source", "target")
_EXAMPLES = 8


@dataclass(frozen=True)
class PretrainedOptions:
    """The `model.options` of a pretrained model."""

    trim: Flag = True
    related: dict[str, str] = field(default_factory=dict)


def learn_tokenizers(config: Config, parts: list[Part]) -> Tokenizers:
    """Learns from each corpus. Subwords follow its share of an epoch, so that a large one does not take them all."""
    tokenizer = config.tokenizer
    sources: list[str] = []
    targets: list[str] = []
    for part in parts:
        if part.name.startswith("placeholders") and part.derived:
            continue
        if not part.derived or (not tokenizer.joint and part.direction != parts[0].direction):
            step = max(round(len(part.corpus) / part.size), 1) if tokenizer.name == "subword" else 1
            sources += part.corpus.sources[::step]
            targets += part.corpus.targets[::step]
    return Tokenizers.train(sources, targets, tokenizer, bool(config.data.placeholders))


def with_tags_of(parts: list[Part], tokenizers: Tokenizers) -> Tokenizers:
    """Adds the tags of these parts' directions and corpora, and the alphabets of their sources."""
    directions = [part.direction for part in parts]
    alphabets = {to: tokenizers.alphabet(to) for to in tokenizers.alphabets}
    for direction in dict.fromkeys(directions):
        first = next(part.corpus for part in parts if part.direction == direction)
        alphabet = Alphabet.of(first.sources, first.targets)
        alphabets[direction.target] = alphabets.get(direction.target, alphabet).joined(alphabet)
    return replace(tokenizers.with_tags(directions, [part.tag for part in parts if part.tag]), alphabets=alphabets)


def extended_tokenizers(old: Tokenizers, config: Config, parts: list[Part]) -> Tokenizers:
    """Adds the new corpus's tokens to a parent's tokenizers, as far as `tokenizer.extend` allows, and says so."""
    new = old
    if isinstance(old.source, PretrainedTokenizer):
        new = _pretrained_extended(old, config, parts)
    elif config.tokenizer.extend and not config.tokenizer.model:  # the pieces of the user's own model are their choice
        learnt, everything = learn_tokenizers(config, parts), config.tokenizer.extend is True
        source, target = (getattr(old, side).extended(getattr(learnt, side), everything) for side in SIDES)
        new = replace(old, source=source, target=target)
    for side in ("target",) if config.tokenizer.joint else SIDES:
        if added := getattr(new, side).vocabulary[len(getattr(old, side).vocabulary) :]:
            name = "vocabulary" if config.tokenizer.joint else f"{side} vocabulary"
            log.info(
                f"Added {counted(len(added), 'token')} to the {name} (tokenizer.extend), "
                f"such as {' '.join(added[:_EXAMPLES])}"
            )
    return new


def _pretrained_extended(old: Tokenizers, config: Config, parts: list[Part]) -> Tokenizers:
    """Adds codes for the languages that a pretrained model lacks, and pieces for the characters."""
    source, target, related = old.source, old.target, config.model.read_options(PretrainedOptions).related
    assert isinstance(source, PretrainedTokenizer) and isinstance(target, PretrainedTokenizer)
    corpora = [part for part in parts if not part.derived or part.direction != parts[0].direction]
    text: dict[str, Sequence[str]] = {}
    for part in reversed(corpora):  # so that the main corpus has the last word
        text |= {part.direction.source: part.corpus.sources, part.direction.target: part.corpus.targets}
    pieces = []
    if config.tokenizer.extend:
        pieces = source.missing_pieces([sentence for part in corpora for sentence in part.corpus.sources])
        pieces += target.missing_pieces([sentence for part in corpora for sentence in part.corpus.targets])
    directions = tuple(dict.fromkeys(part.direction for part in parts))
    new = replace(old, source=source.with_pieces(pieces), target=target.with_pieces(pieces), directions=directions)
    return with_language_codes(new, text, related)
