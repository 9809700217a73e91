"""Translating documents in one direction."""

import logging
from collections.abc import Iterable, Sequence

from nmt.config.limits import MAX_DOCUMENT_SENTENCE_TOKENS
from nmt.config.schema import SearchConfig
from nmt.inference.engine import Engine
from nmt.inference.restoring import Restored, restored
from nmt.text.documents import ENDS_UNSPACED, Sentence, split_document
from nmt.text.languages import base_language
from nmt.text.normalize import clean
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

_AT_ONCE = 1000  # sentences


class DocumentTranslator:
    def __init__(self, engine: Engine, search: SearchConfig, to: str | None, source: str | None = None) -> None:
        self._engine, self._search = engine, search
        known = engine.tokenizers.direction(to)
        self.direction = Direction(source or known.source, known.target)

    def translate(self, text: str) -> str:
        pieces = self.split(text)
        sentences = [piece for piece in pieces if isinstance(piece, Sentence)]
        groups = (self.options(sentences[first : first + _AT_ONCE]) for first in range(0, len(sentences), _AT_ONCE))
        return assembled(pieces, (options[0].text for group in groups for options in group))

    def split(self, text: str) -> list[str | Sentence]:
        most, encode = min(MAX_DOCUMENT_SENTENCE_TOKENS, self._search.max_length), self._engine.tokenizers.source.encode
        language = base_language(self.direction.source)
        return split_document(text.replace("\ufeff", ""), language, lambda part: len(encode(clean(part))) > most)

    def options(
        self, sentences: Sequence[Sentence], alternatives: int = 0, aligned: bool = False
    ) -> list[list[Restored]]:
        """Each sentence's translation, and then its alternatives, which come from a beam."""
        found = self._found(sentences, self._search, 1, aligned)
        if alternatives:
            beam = self._search.changed({"beam_size": max(self._search.beam_size, alternatives + 1)})
            for own, others in zip(found, self._found(sentences, beam, alternatives + 1, aligned), strict=True):
                distinct = {one.text: one for one in others if one.text != own[0].text}
                own += list(distinct.values())[:alternatives]
        return found

    def _found(
        self, sentences: Sequence[Sentence], search: SearchConfig, n_best: int, aligned: bool
    ) -> list[list[Restored]]:
        found: list[list[Restored]] = [[] for _ in sentences]
        for attention in (False, True):  # it takes a second pass, so only those that need it get it
            rows = [row for row, sentence in enumerate(sentences) if (aligned or bool(sentence.spans)) == attention]
            sources = [clean(sentences[row].read) for row in rows]
            lists = self._engine.translate_all(sources, search, n_best, attention, to=self.direction.target)
            for row, translations in zip(rows, lists, strict=True):
                found[row] = [restored(sentences[row], translation) for translation in translations]
                if n_best == 1 and translations[0].cut_short:
                    log.warning(f"The translation of {sentences[row].text[:60]!r} reached its length limit")
        return found


def assembled(pieces: Iterable[str | Sentence], translations: Iterable[str]) -> str:
    """Chinese, say, has no space between sentences, but their translations may need one."""
    parts: list[str] = []
    remaining, after_sentence = iter(translations), False
    for piece in pieces:
        text = piece if isinstance(piece, str) else next(remaining)
        needs_space = after_sentence and isinstance(piece, Sentence) and not ENDS_UNSPACED.search(parts[-1])
        parts.append(" " * needs_space + text)
        after_sentence = isinstance(piece, Sentence)
    return "".join(parts)
