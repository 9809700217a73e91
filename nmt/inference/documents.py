"""Translating running text and files, a sentence at a time."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from nmt.config.schema import MAX_DOCUMENT_SENTENCE_TOKENS, SearchConfig
from nmt.documents.markup import Document, plain
from nmt.documents.protecting import Protector
from nmt.documents.resources import Resources
from nmt.documents.sentences import Sentence, assembled, split_paragraph
from nmt.inference.confidence import DOUBTFUL
from nmt.inference.engine import Engine, Translation
from nmt.text.normalize import clean
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

_AT_ONCE = 500  # sentences

Pieces = list[str | Sentence]


class Doubt(NamedTuple):
    """A sentence of a document that a person should check."""

    source: str
    translation: str
    confidence: float | None  # None if it was cut off


class DocumentTranslator:
    """For one direction."""

    def __init__(self, engine: Engine, search: SearchConfig, resources: Resources, direction: Direction) -> None:
        self._engine, self._search, self.resources = engine, search, resources
        self.direction = direction

    def translate(
        self, document: Document, progress: Callable[[int, int], None] | None = None
    ) -> tuple[bytes, list[Doubt]]:
        """With the doubtful sentences, worst first."""
        paragraphs = self.split(document)
        sentences, texts, doubts = list(dict.fromkeys(sentences_in(paragraphs))), {}, []
        for first in range(0, len(sentences), _AT_ONCE):
            some = sentences[first : first + _AT_ONCE]
            for sentence, (best,) in zip(some, self.options(some), strict=True):
                texts[sentence] = best.text
                if is_doubtful(best):
                    doubts.append(Doubt(plain(sentence.text), plain(best.text), confidence_unless_cut(best)))
            if progress:
                progress(len(texts), len(sentences))
        written = self.written(document, paragraphs, [texts[sentence] for sentence in sentences_in(paragraphs)])
        return written, sorted(doubts, key=lambda doubt: doubt.confidence or 0)

    def split(self, document: Document) -> list[Pieces]:
        most, encode = min(MAX_DOCUMENT_SENTENCE_TOKENS, self._search.max_length), self._engine.tokenizers.source.encode
        memory = self.resources.memory(self.direction)
        return [
            split_paragraph(
                text, self.direction.source, lambda x: len(encode(clean(x))) > most, lambda x: bool(memory.get(x))
            )
            for text in document.paragraphs
        ]

    def written(self, document: Document, paragraphs: list[Pieces], translations: list[str]) -> bytes:
        remaining = iter(translations)
        return document.write([assembled(pieces, remaining) for pieces in paragraphs], self.direction.codes[1])

    def options(
        self, sentences: Sequence[Sentence], alternatives: int = 0, aligned: bool = False
    ) -> list[list[Translation]]:
        """Each sentence's translation, and then its alternatives, which come from a beam."""
        memory = self.resources.memory(self.direction)
        known = [memory.get(sentence.text) for sentence in sentences]
        new = [sentence for sentence, text in zip(sentences, known, strict=True) if not text]
        translated = iter(self._translated(new, self._search, 1, aligned))
        options = [
            [self.given(sentence, text, aligned)] if text else next(translated)
            for sentence, text in zip(sentences, known, strict=True)
        ]
        if alternatives:
            beam = self._search.changed({"beam_size": max(self._search.beam_size, alternatives + 1)})
            for choices, others in zip(
                options, self._translated(sentences, beam, alternatives + 1, aligned), strict=True
            ):
                distinct = {option.text: option for option in others if option.text != choices[0].text}
                choices += list(distinct.values())[:alternatives]
        return options

    def given(self, sentence: Sentence, text: str, aligned: bool = True) -> Translation:
        """A person's translation, with the sentence's marks."""
        translation = Translation.remembered(text)
        protected = Protector(self._engine.tokenizers, self.direction.target).for_given_translation(sentence.text)
        if not protected.units or not (aligned or plain(sentence.text) != sentence.text):
            return translation
        restored = self._engine.aligned(protected, clean(plain(text)), self.direction.target)
        return replace(translation, text=restored.text, restored=restored)

    def _translated(
        self, sentences: Sequence[Sentence], search: SearchConfig, n_best: int, aligned: bool
    ) -> list[list[Translation]]:
        to = self.direction.target
        protector = Protector(self._engine.tokenizers, to, self.resources.glossary(self.direction))
        protected = [protector.in_document(sentence.text, aligned) for sentence in sentences]
        options = self._engine.translate_all(protected, search, n_best, aligned, to=to)
        for sentence, (best, *_) in zip(sentences, options, strict=True):
            if n_best == 1 and best.cut_short:
                log.warning(f"The translation of {plain(sentence.text)[:60]!r} reached its length limit")
        return options


def sentences_in(paragraphs: list[Pieces]) -> list[Sentence]:
    return [piece for pieces in paragraphs for piece in pieces if isinstance(piece, Sentence)]


def is_doubtful(translation: Translation) -> bool:
    return translation.cut_short or (translation.confidence is not None and translation.confidence < DOUBTFUL)


def confidence_unless_cut(translation: Translation) -> float | None:
    """A model may be sure of every word of a translation that lacks its end."""
    return None if translation.cut_short else translation.confidence
