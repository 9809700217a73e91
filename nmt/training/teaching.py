"""A teacher translates text of one language into pairs to learn from.

From the source language that is distillation (Kim and Rush, 2016), and from the target language back-translation
(Sennrich et al., 2016a).
"""

import hashlib
import logging
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from rich.progress import MofNCompleteColumn, Progress

from nmt.config.parsing import first_device
from nmt.config.schema import Config, ExtraConfig, SearchConfig, as_list
from nmt.corpus.dataset import read_one_language
from nmt.corpus.mixture import BACK_TRANSLATED
from nmt.evaluation.scores import words
from nmt.experiments.inputs import checkpoint_files, checksums_of
from nmt.experiments.runs import RunFolder
from nmt.experiments.shared_work import once
from nmt.inference.converted import Converted
from nmt.inference.devices import device_type_of
from nmt.inference.loading import Models
from nmt.messages import InputError, Stopped, counted, one_line
from nmt.storage import write_lines, write_text, written_lines
from nmt.text.languages import same_language
from nmt.text.loops import loops
from nmt.text.tokenizers import Direction

log = logging.getLogger(__name__)

_CHUNK = 1000  # sentences that a kill may cost


class SyntheticCorpus:
    """One corpus that a teacher is to make, in a run's folder."""

    def __init__(self, name: str, config: Config, folder: RunFolder) -> None:
        self.name, self._config, self._extra = name, config, config.data.extra[name]
        self.is_backward = bool(self._extra.monolingual)
        place = folder.back_translation if self.is_backward else folder.distillation
        self._sources, self._targets, self._parts = (place / f"{name}.{x}" for x in ("source", "target", "parts"))
        self._made_from = place / f"{name}.sha256"

    @cached_property
    def sentences(self) -> list[str]:
        """The text to translate."""
        return read_one_language(self.name, self._config.data)

    @cached_property
    def digest(self) -> str:
        """A hash of all that the translations depend on. Any that were made from other text are never used."""
        config, teachers = self._config, as_list(self._config.teacher)
        teacher = teachers, checksums_of(checkpoint_files(teachers)), config.teacher_beam, config.seed
        return hashlib.sha256(repr([self.sentences, teacher]).encode()).hexdigest()

    @property
    def is_done(self) -> bool:
        return self._made_from.exists() and self._made_from.read_text() == self.digest  # which is written last

    def as_corpus(self) -> ExtraConfig:
        """Returns its settings as an extra corpus.

        A tag tells a machine's sources from people's (Caswell et al., 2019).
        """
        tag = self._extra.tag or (BACK_TRANSLATED if self.is_backward else None)
        return ExtraConfig([str(self._sources), str(self._targets)], weight=self._extra.weight, tag=tag, synthetic=True)

    def direction_of(self, teacher: Models, main: Direction) -> Direction:
        """Returns the teacher's direction that makes this corpus, or refuses a teacher that has none."""
        named = main if all(main.codes) else teacher.tokenizers.directions[0]
        wanted = named.reversed() if self.is_backward else named
        for direction in teacher.tokenizers.directions:
            if all(map(same_language, direction, wanted)) or (not self.is_backward and not any(direction.codes)):
                return direction
        own = ", ".join(" -> ".join(direction) for direction in teacher.tokenizers.directions)
        remedy = "; train it with data.both_ways=true" if self.is_backward and teacher.split else ""
        raise InputError(
            f"data.extra.{self.name} needs a teacher that translates {' -> '.join(wanted)}, not {own}{remedy}"
        )

    def make(self, teacher: "Teacher", direction: Direction, shared_folder: str | None) -> None:
        """Has the teacher translate the text, and writes the pairs that neither loop nor are cut off."""
        self._made_from.unlink(missing_ok=True)
        sentences = self.sentences
        translations = self._translated(sentences, teacher, direction.target, shared_folder)
        pairs = [
            (sentence, translation)
            for sentence, translation in zip(sentences, translations, strict=True)
            if translation and not loops(words(translation.lower()), words(sentence.lower()))
        ]
        if not pairs:
            raise InputError(f"Each of the teacher's translations of data.extra.{self.name} loops or is cut off")
        log.info(f"Left out {counted(len(sentences) - len(pairs), 'looping or cut-off translation')}")
        by_people, by_teacher = zip(*pairs, strict=True)
        write_lines(self._targets, by_people if self.is_backward else by_teacher)
        write_lines(self._sources, by_teacher if self.is_backward else by_people)
        write_text(self._made_from, self.digest)
        shutil.rmtree(self._parts)

    def _translated(self, sentences: list[str], teacher: "Teacher", to: str, shared_folder: str | None) -> list[str]:
        """Translates in resumable chunks. Back-translation samples, which teaches more (Edunov et al., 2018)."""
        search = teacher.models.search
        if self.is_backward:
            search = search.changed({"sample": True, "seed": self._config.seed})
        elif self._config.teacher_beam:
            search = search.changed({"beam_size": self._config.teacher_beam})
        translations: list[str] = []
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, transient=True, disable=not sys.stdout.isatty()) as bar:
            task = bar.add_task(f"Translating {self.name}", total=len(sentences))
            while (first := len(translations)) < len(sentences):
                if not (part := self._parts / f"{self.digest[:16]}-{first}.txt").exists():
                    some = sentences[first : first + _CHUNK]
                    key = teacher.models.paths, to, search, some
                    write_lines(part, once(shared_folder, key, partial(teacher.translate, some, to, search)))
                translations += written_lines(part)
                bar.update(task, completed=len(translations))
                level = logging.INFO if bar.disable else logging.DEBUG
                log.log(level, f"Translated {len(translations):,} of {len(sentences):,} lines of {self.name}")
        return translations


class Teacher:
    """The models that translate, run in the quickest way that they allow."""

    def __init__(self, models: Models, config: Config) -> None:
        self.models = models
        self._device = first_device(config.trainer.get("accelerator", "auto"), config.trainer.get("devices"))
        if not models.checkpoints:
            self._device = "cpu"
            log.warning(
                "Warning: an export does not record what it trained on, so the student may be tested on sentences that "
                "its teacher has learnt. Name the teacher's run instead, if you have it"
            )

    def translate(self, sentences: Sequence[str], to: str, search: SearchConfig) -> list[str]:
        """Translates the sentences. A translation that was cut off comes back blank."""
        if not (search.mbr_samples or search.sample) and self._converted:  # its sampling has other rules, and no seeds
            return self._converted.translate(sentences, to, search)
        return ["" if best.cut_short else best.text for (best,) in self._engine.translate_all(sentences, search, to=to)]

    @cached_property
    def _engine(self) -> Any:
        return self.models.engine(self._device, None)

    @cached_property
    def _converted(self) -> Converted | None:
        if len(self.models.checkpoints) != 1 or not self.models.checkpoints[0].header.config.model.pretrained:
            return None
        try:
            return Converted(self.models.checkpoints[0], torch.device(device_type_of(self._device)))
        except Exception as error:  # it is missing, or lacks this family or this device
            log.info(f"Translating with torch, as CTranslate2 cannot: {one_line(error):.100}")
            return None


def synthetic_corpora(config: Config, folder: RunFolder) -> list[SyntheticCorpus]:
    return [
        SyntheticCorpus(name, config, folder)
        for name, extra in config.data.extra.items()
        if extra.weight and not extra.path
    ]


def wait_for(corpora: list[SyntheticCorpus], folder: RunFolder) -> None:
    """Makes the other ranks wait until the first has made the corpora. If it ends, so do they."""
    while not all(corpus.is_done for corpus in corpora):
        if folder.state() != "running":
            raise Stopped(signal.SIGTERM)
        time.sleep(0.5)
