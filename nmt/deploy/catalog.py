"""The models that a server offers, by their directions, and telling which language a text is in."""

from collections.abc import Sequence
from typing import Any

from nmt.corpus.identify import likeliest_languages, other_language
from nmt.experiments.runs import RunFolder
from nmt.inference.confidence import quality_note
from nmt.inference.documents import DocumentTranslator
from nmt.inference.loading import load_models
from nmt.messages import InputError
from nmt.text.languages import closest, name_of, standard
from nmt.text.tokenizers import Direction

# Where LibreTranslate's codes, which its clients know, are not the standard ones.
_LISTED_AS = {"fil": "tl"}
_ASKED_AS = {"pb": "pt-BR", "zt": "zh-Hant"}


class Catalog:
    """A server's models. A glossary or a memory serves the first one's languages, in every model that has them."""

    def __init__(
        self, locations: Sequence[str], device: str, glossary: Sequence[Any] = (), memory: Sequence[Any] = ()
    ) -> None:
        self.translators: dict[Direction, DocumentTranslator] = {}
        self.notes: dict[Direction, str] = {}
        mains: dict[Direction, str] = {}
        for location in locations:
            models = load_models([location])
            engine, scores = models.engine(device, None), models.scores | RunFolder(models.paths[0]).metrics()
            directions = models.tokenizers.directions
            if mains.setdefault(_listed(directions[0]), location) is not location:
                raise InputError(
                    f"{mains[_listed(directions[0])]} and {location} both translate {' -> '.join(directions[0])}"
                )
            first = next(iter(mains))
            if _listed(directions[0]) in (first, first.reversed()):
                resources = models.resources(glossary, memory, target_first=_listed(directions[0]) != first)
            else:
                resources = models.resources((), ())
            for stored in directions:
                # A model's main direction goes before another's side one.
                if stored == directions[0] or _listed(stored) not in self.translators:
                    self.translators[_listed(stored)] = DocumentTranslator(engine, models.search, resources, stored)
                    self.notes[_listed(stored)] = quality_note(scores, stored, directions[0])
        self._codes = list(dict.fromkeys(code for direction in self.translators for code in direction))

    def languages(self) -> list[dict[str, Any]]:
        return [
            {"code": code, "name": name_of(code), "targets": [b for a, b in self.translators if a == code]}
            for code in self._codes
        ]

    def detect(self, text: str, target: str | None = None) -> list[dict[str, Any]]:
        """Returns the text's likely languages, best first. In doubt it favours those with a model into `target`."""
        into = target and self.code(target)
        sources = [a for a, b in self.translators if b == into]
        if not any(map(str.isalpha, text)):
            return [{"confidence": 0.0, "language": (sources or self._codes)[0]}]
        other = other_language(text, self._codes)
        likeliest = [other] if other else likeliest_languages(text, self._codes, favoured=sources)
        return [{"confidence": round(100 * share, 1), "language": code} for code, share in likeliest]

    def detect_each(self, texts: Sequence[str], target: str) -> list[dict[str, Any]]:
        """Returns each text's language. One that seems to have no model, as a name may, gets that of the whole."""
        of_whole, into = self.detect(" ".join(texts), target)[0], self.code(target)
        served = {into, *(source for source, written in self.translators if written == into)}
        guesses = [self.detect(text, target)[0] for text in texts]
        return [guess if guess["language"] in served else of_whole for guess in guesses]

    def translator(self, source: str, target: str) -> DocumentTranslator:
        if (direction := Direction(self.code(source), self.code(target))) not in self.translators:
            offered = ", ".join(map(" -> ".join, self.translators))
            raise InputError(f"{source} -> {target} is not supported; this server translates {offered}")
        return self.translators[direction]

    def code(self, asked: str) -> str:
        """Returns the code that the server lists for that language."""
        if asked in self._codes:
            return asked
        wanted = _ASKED_AS.get(asked.lower(), asked)
        if len(wanted) > 35 or not (codes := closest(wanted, {code: code for code in self._codes})):
            raise InputError(f"{asked[:35]} is not supported")
        return codes[0]


def _listed(direction: Direction) -> Direction:
    return Direction(*(_LISTED_AS.get(standard(code), standard(code)) for code in direction))
