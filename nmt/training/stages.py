"""The stages of one job, which each resume: any model that is to back-translate, any translating, and the run itself.

Without a teacher, monolingual text is translated by a first model of both directions, which the run starts from.
"""

import logging
from dataclasses import asdict, replace
from functools import cached_property

from nmt.config.resolve import SEARCH_STAND_INS
from nmt.config.schema import Config, as_list
from nmt.corpus.identify import looks_like_sources
from nmt.corpus.mixture import Dataset, read_one_language
from nmt.evaluation.named_models import load_named_models
from nmt.experiments.runs import Job, is_first_rank
from nmt.inference.checkpoint import load_checkpoint
from nmt.inference.loading import Models, load_models
from nmt.messages import InputError
from nmt.text.tokenizers import Direction
from nmt.training.run import Run, dataset_as_in
from nmt.training.teaching import Teacher, lessons_of, wait_for

log = logging.getLogger(__name__)


class Stages:
    """Making one reads the first stage's input, and changes nothing on disk."""

    def __init__(self, job: Job) -> None:
        self._job, draft, folder = job, job.config, job.folder
        self._lessons = lessons_of(draft, folder)
        self._only_run = self._first_run = None
        if not self._lessons:
            self._only_run = Run(draft, folder, job)
        elif draft.teacher:
            if not (job.resuming and folder.last.exists()):
                self._check_lessons(self._paired)
        elif not (job.resuming and folder.first_stage.metrics_file.exists()):
            log.info("Stage 1 of 3: a model of both directions")
            self._first_run = Run(first_stage(draft), folder.first_stage, job)
            self._check_lessons(self._first_run.data.dataset)
        elif not folder.last.exists():  # or a changed corpus would be refused only after the back-translation
            _ = dataset_as_in(load_checkpoint(folder.first_stage.best), first_stage(draft)).parts
        self.config = self._only_run.config if self._only_run else draft

    def train(self) -> Run | None:
        """The last run, or None if it has paused."""
        if self._first_run:
            self._first_run.train()
        run = self._only_run or self._last_run()
        return run if run.train(self._job.pause_at) else None

    @cached_property
    def _paired(self) -> Dataset:
        return Dataset(first_stage(self._job.config).data)

    @cached_property
    def _teacher(self) -> Models:
        if not self._job.config.teacher:
            return load_models([self._job.folder.first_stage.best])
        return load_named_models(as_list(self._job.config.teacher), self._paired.parts[0].direction)

    @property
    def _direction(self) -> Direction:
        return self._paired.parts[0].direction if self._job.config.teacher else self._teacher.tokenizers.directions[0]

    def _check_lessons(self, dataset: Dataset) -> None:
        """So that a bad file or teacher is refused before any work."""
        for lesson in (lesson for lesson in self._lessons if not lesson.is_done):
            train = dataset.splits.train if lesson.is_backward else dataset.splits.train.reversed()
            if looks_like_sources(train, read_one_language(lesson.name, self._job.config.data)):
                key = f"data.extra.{lesson.name}"
                if lesson.is_backward:
                    raise InputError(f"{key}.monolingual is in the source language, and must be in the target")
                raise InputError(f"{key}.sources is in the target language, and must be in the source")
            if not self._job.config.teacher:
                continue
            lesson.direction_of(self._teacher, self._direction)
            loses_case = self._teacher.tokenizers.target.lowercase and not self._job.config.tokenizer.lowercase
            if loses_case and not lesson.is_backward:
                raise InputError(
                    "The teacher writes no capitals, and would teach that: "
                    "choose a cased teacher, or set tokenizer.lowercase=true"
                )

    def _last_run(self) -> Run:
        draft, folder = self._job.config, self._job.folder
        self._translate()
        log.info("Training with the teacher's pairs" if draft.teacher else "Stage 3 of 3: training on with those pairs")
        extras = draft.data.extra | {lesson.name: lesson.as_corpus() for lesson in self._lessons}
        config = replace(draft, data=replace(draft.data, extra=extras))
        if draft.teacher:
            is_needed = not (self._job.resuming and folder.last.exists())  # later, last.ckpt knows what it has seen
            run = Run(config, folder, self._job, teacher=self._teacher if is_needed else None)
        else:
            run = Run(replace(config, init_from=str(folder.first_stage.best)), folder, self._job, later_stage=True)
        if is_first_rank():  # what was chosen is stored, but not the paths inside a folder that may move
            typed = replace(run.config.data, extra=draft.data.extra)
            folder.write_config(asdict(replace(run.config, data=typed, init_from=draft.init_from)))
        vars(self).pop("_teacher", None)  # and its memory with it
        return run

    def _translate(self) -> None:
        draft, undone = self._job.config, [lesson for lesson in self._lessons if not lesson.is_done]
        if undone and is_first_rank():
            log.info("The teacher translates" if draft.teacher else "Stage 2 of 3: back-translation")
            teacher = Teacher(self._teacher, draft)
            for lesson in undone:
                lesson.make(teacher, lesson.direction_of(self._teacher, self._direction), self._job.shared_folder)
        wait_for(undone, self._job.folder)


def first_stage(config: Config) -> Config:
    """It needs no test, and no search but sampling."""
    paired = {name: extra for name, extra in config.data.extra.items() if extra.path}
    data = replace(config.data, extra=paired, both_ways=True, export=None)
    auto = [key for key in config.auto if key not in SEARCH_STAND_INS]
    return replace(config, data=data, auto=auto, test=False, review_pairs=0, teacher=None)
