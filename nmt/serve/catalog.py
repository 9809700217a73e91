"""The directions that a server offers, and which one a request means."""

from collections.abc import Sequence
from typing import Any

from nmt.data.identify import likeliest_languages
from nmt.errors import InputError
from nmt.export.quality import quality_note
from nmt.inference.loading import load_models
from nmt.inference.running_text import DocumentTranslator
from nmt.runs.folder import RunFolder
from nmt.text.languages import closest, name_of, standard
from nmt.text.tokenizers import Direction


class Catalog:
    def __init__(self, locations: Sequence[str], device: str) -> None:
        self.translators: dict[Direction, DocumentTranslator] = {}
        self.notes: dict[Direction, str] = {}
        mains: dict[Direction, str] = {}
        for location in locations:
            models = load_models([location])
            engine, scores = models.engine(device, None), models.scores | RunFolder(models.paths[0]).metrics()
            for own in (directions := models.tokenizers.directions):
                direction, is_main = Direction(*map(standard, own)), own == directions[0]
                if is_main and mains.setdefault(direction, location) is not location:
                    raise InputError(f"{mains[direction]} and {location} both translate {' -> '.join(direction)}")
                # A model's main direction goes before another's side one.
                if is_main or direction not in self.translators:
                    self.translators[direction] = DocumentTranslator(engine, models.search, own.target, own.source)
                    self.notes[direction] = quality_note(scores, own, directions[0])

    def languages(self) -> list[dict[str, Any]]:
        codes = dict.fromkeys(code for direction in self.translators for code in direction)
        return [
            {"code": code, "name": name_of(code), "targets": [b for a, b in self.translators if a == code]}
            for code in codes
        ]

    def detect(self, text: str, target: str | None = None) -> list[dict[str, Any]]:
        """Among the languages that it can translate into `target`, or else among all of its languages."""
        into = target and self._code(target)
        codes = [a for a, b in self.translators if b == into] or [one["code"] for one in self.languages()]
        found = likeliest_languages(text, codes) if codes[1:] else [(codes[0], 1.0)]
        return [{"confidence": round(100 * share, 1), "language": code} for code, share in found]

    def translator(self, source: str, target: str) -> DocumentTranslator:
        if (direction := Direction(self._code(source), self._code(target))) not in self.translators:
            offered = ", ".join(map(" -> ".join, self.translators))
            raise InputError(f"{source} -> {target} is not supported; this server translates {offered}")
        return self.translators[direction]

    def _code(self, asked: str) -> str:
        codes = {code: code for direction in self.translators for code in direction}
        return asked if asked in codes or len(asked) > 35 else next(iter(closest(asked, codes)), asked)
