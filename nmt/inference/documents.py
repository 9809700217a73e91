"""Translating running text and files, a sentence at a time."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from nmt.config.schema import MAX_DOCUMENT_SENTENCE_TOKENS, SearchConfig
from nmt.documents.checking import REASONS
from nmt.documents.memory import Memory
from nmt.documents.plain_text import without_repeated_markup
from nmt.documents.protecting import Protector
from nmt.documents.resources import Resources
from nmt.documents.segments import Document, has_same_codes, plain
from nmt.documents.sentences import Sentence, assembled, split_paragraph
from nmt.inference.engine import Engine, Translation
from nmt.messages import InputError
from nmt.text.languages import same_language
from nmt.text.normalize import clean
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

_AT_ONCE = 500  # sentences
_REPEATS = " and later"

Pieces = list[str | Sentence]


class _Doubted(NamedTuple):
    source: str
    translation: str
    confidence: float | None  # None if it was cut off, or if the model has none


class Doubt(_Doubted):
    """A sentence of a document that a person should check. It unpacks to three values, and also has a `reason`."""

    reason = ""

    @classmethod
    def of(cls, sentence: Sentence, translation: Translation) -> "Doubt":
        doubt = cls(plain(sentence.text), plain(translation.text), confidence_unless_cut(translation))
        doubt.reason = translation.doubt or ""
        return doubt


class Drafted(NamedTuple):
    """One sentence's translation, for a reviewer."""

    text: str
    doubt: str | None = None
    is_corrected: bool = False  # on the page


class Translated(NamedTuple):
    """A document that has been translated."""

    contents: bytes
    doubts: list[Doubt]  # worst first
    paragraphs: list[Pieces]
    drafts: list[Drafted]  # for each sentence of those


class DocumentTranslator:
    """Translates documents in one direction."""

    def __init__(self, engine: Engine, search: SearchConfig, resources: Resources, direction: Direction) -> None:
        self._engine, self._search, self.resources = engine, search, resources
        self.direction = direction

    @property
    def memory(self) -> Memory:
        return self.resources.memory(self.direction)

    def translate(self, document: Document, progress: Callable[[int, int], None] | None = None) -> Translated:
        paragraphs = self.split(document)
        sentences, texts, doubts = list(dict.fromkeys(sentences_in(paragraphs))), {}, []
        for first in range(0, len(sentences), _AT_ONCE):
            some = sentences[first : first + _AT_ONCE]
            for sentence, (best,) in zip(some, self.options(some), strict=True):
                texts[sentence] = Drafted(best.text, best.doubt)
                if best.doubt:
                    doubts.append(Doubt.of(sentence, best))
            if progress:
                progress(len(texts), len(sentences))
        drafts = [texts[sentence] for sentence in sentences_in(paragraphs)]
        written = self.written(document, paragraphs, [draft.text for draft in drafts])
        if document.note:
            log.warning(document.note)
        doubts.sort(key=lambda doubt: (doubt.reason == REASONS["unsure"], doubt.confidence or 0))
        return Translated(written, doubts, paragraphs, drafts)

    def review_sheet(self, document: Document, paragraphs: list[Pieces], drafts: Sequence[Drafted]) -> bytes:
        """Returns the sheet for a reviewer. A sentence that repeats has one row, as its correction holds everywhere."""
        from nmt.documents.review import Draft, review_sheet  # only now, to keep the start quick

        found = [(document.place_of(n), x) for n, pieces in enumerate(paragraphs) for x in sentences_in([pieces])]
        rows: dict[str, Draft] = {}
        for (place, sentence), draft in zip(found, drafts, strict=True):
            source, text = clean(plain(sentence.text)), clean(plain(draft.text))
            if source in rows:
                rows[source] = rows[source]._replace(place=rows[source].place.removesuffix(_REPEATS) + _REPEATS)
            else:
                rows[source] = Draft(place, source, text, draft.doubt or "", text if draft.is_corrected else "")
        return review_sheet(list(rows.values()), self.memory, self.direction)

    def split(self, document: Document) -> list[Pieces]:
        """Splits each segment into sentences."""
        for asked in document.languages:
            if not all(same_language(a, b) for a, b in zip(asked, self.direction.codes, strict=True) if a and b):
                wanted = " -> ".join(code or "?" for code in asked)
                raise InputError(f"The file is for {wanted}, but the model translates {' -> '.join(self.direction)}")
        most, encode = min(MAX_DOCUMENT_SENTENCE_TOKENS, self._search.max_length), self._engine.tokenizers.source.encode
        memory = self.memory
        return [
            split_paragraph(
                text, self.direction.source, lambda x: len(encode(clean(x))) > most, lambda x: bool(memory.get(x))
            )
            for text in document.segments
        ]

    def written(self, document: Document, paragraphs: list[Pieces], translations: list[str]) -> bytes:
        """Writes the file. A segment whose translation does not have its codes, properly nested, stays as it was."""
        remaining, segments = iter(translations), []
        for source, pieces in zip(document.segments, paragraphs, strict=True):
            segments.append(assembled(pieces, remaining))
            if not has_same_codes(source, segments[-1]):
                segments[-1] = source
                document.notes.append(f"the paragraph {plain(source).strip()[:30]!r}, whose markup would have broken")
        return document.write(segments, self.direction.codes[1])

    def options(
        self, sentences: Sequence[Sentence], alternatives: int = 0, aligned: bool = False
    ) -> list[list[Translation]]:
        """Returns each sentence's translation, and then its alternatives, which come from a beam."""
        memory = self.memory
        known = [memory.get(sentence.text) for sentence in sentences]
        new = [sentence for sentence, text in zip(sentences, known, strict=True) if not text]
        translated = iter(self._translated(new, self._search, 1, aligned))
        options = [
            [self.given(sentence, text, aligned, memory.doubt(sentence.text))] if text else next(translated)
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

    def given(self, sentence: Sentence, text: str, aligned: bool = True, doubt: str | None = None) -> Translation:
        """Returns a person's translation, with the sentence's marks."""
        text = clean(without_repeated_markup(text, sentence.text)) or text
        translation = Translation.remembered(text, doubt)
        if not (aligned or plain(sentence.text) != sentence.text):
            return translation
        protected = Protector(self._engine.tokenizers, self.direction.target).for_given_translation(sentence.text)
        if not protected.units:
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


def confidence_unless_cut(translation: Translation) -> float | None:
    """Returns the confidence, or None for a translation that lacks its end, of which a model may yet be sure."""
    return None if translation.cut_short else translation.confidence
