"""The stages of one job, which each resume: any model that is to back-translate, any translating, and the run itself.

Without a teacher, monolingual text is translated by a first model of both directions, which the run starts from.
"""

import logging
from dataclasses import replace
from functools import cached_property

from nmt.config.resolve import keys_left_to_the_corpus
from nmt.config.schema import Config, as_list
from nmt.corpus.dataset import Dataset, read_dataset
from nmt.corpus.identify import looks_like_sources
from nmt.evaluation.named_models import load_named_models
from nmt.experiments.runs import Job, is_first_rank
from nmt.inference.loading import Models, load_models
from nmt.messages import InputError
from nmt.text.tokenizers import Direction
from nmt.training.run import Run
from nmt.training.starting import begin, build_data_module, first_stage_dataset
from nmt.training.teaching import Teacher, synthetic_corpora, wait_for

log = logging.getLogger(__name__)


class Stages:
    """Runs a job's stages in turn. Making one reads the first stage's input, and changes nothing on disk."""

    def __init__(self, job: Job) -> None:
        self._job, draft, folder = job, job.config, job.folder
        self._synthetic = synthetic_corpora(draft, folder)
        self._only_run = self._first_run = None
        if not self._synthetic or (job.resuming and folder.last.exists()):
            self._only_run = self._last_run(None)
        elif draft.teacher:
            self._check_texts(self._paired)
        elif not (job.resuming and folder.first_stage.metrics_file.exists()):
            log.info("Stage 1 of 3: a model of both directions")
            self._first_run = Run(begin(first_stage(draft), folder.first_stage, job), folder.first_stage, job)
            self._check_texts(self._first_run.data.prepared.dataset)
        else:  # or a changed corpus would be refused only after the back-translation
            first_stage_dataset(folder.first_stage, build_data_module(first_stage(draft)), job.rereads)

    @property
    def config(self) -> Config:
        """The settings to store so far: final ones once the last stage is ready to train."""
        return self._to_store(self._only_run) if self._only_run else self._job.config

    def train(self) -> Run | None:
        """Returns the last stage's run, or None if it has paused."""
        if not (run := self._only_run):
            if self._first_run:
                self._first_run.train()
            self._translate()
            has_teacher = self._job.config.teacher
            log.info(
                "Training with the teacher's pairs" if has_teacher else "Stage 3 of 3: training on with those pairs"
            )
            run = self._last_run(self._teacher if has_teacher else None)
            vars(self).pop("_teacher", None)  # and its memory with it
            if is_first_rank():
                self._job.folder.write_config(self._to_store(run).values())
        return run if run.train(self._job.pause_at) else None

    @cached_property
    def _paired(self) -> Dataset:
        """The corpora of pairs, without those that are still to be made."""
        data = build_data_module(first_stage(self._job.config))
        return read_dataset(data.draft.data, None, data.in_memory)

    @cached_property
    def _teacher(self) -> Models:
        if not self._job.config.teacher:
            return load_models([self._job.folder.first_stage.best])
        direction, train = self._paired.direction, self._paired.splits.train
        text = {direction.source: train.sources, direction.target: train.targets}
        return load_named_models(as_list(self._job.config.teacher), direction, text)

    @property
    def _direction(self) -> Direction:
        return self._paired.direction if self._job.config.teacher else self._teacher.tokenizers.directions[0]

    def _check_texts(self, dataset: Dataset) -> None:
        """Refuses a bad file to translate, or a bad teacher, before any work."""
        for corpus in self._synthetic:
            train = dataset.splits.train if corpus.is_backward else dataset.splits.train.reversed()
            if looks_like_sources(train, corpus.sentences):
                key = f"data.extra.{corpus.name}"
                if corpus.is_backward:
                    raise InputError(f"{key}.monolingual is in the source language, and must be in the target", key=key)
                raise InputError(f"{key}.sources is in the target language, and must be in the source", key=key)
            if not self._job.config.teacher:
                continue
            corpus.direction_of(self._teacher, self._direction)
            loses_case = self._teacher.tokenizers.target.lowercase and not self._job.config.tokenizer.lowercase
            if loses_case and not corpus.is_backward:
                remedy = "choose a cased teacher, or set tokenizer.lowercase=true"
                raise InputError("The teacher writes no capitals, and would teach that", key="teacher", remedy=remedy)

    def _translate(self) -> None:
        draft, undone = self._job.config, [corpus for corpus in self._synthetic if not corpus.is_done]
        if undone and is_first_rank():
            log.info("The teacher translates" if draft.teacher else "Stage 2 of 3: back-translation")
            teacher = Teacher(self._teacher, draft)
            for corpus in undone:
                corpus.make(teacher, corpus.direction_of(self._teacher, self._direction), self._job.shared_folder)
        wait_for(undone, self._job.folder)

    def _last_run(self, teacher: Models | None) -> Run:
        """Returns the run itself, with the synthetic corpora among its extra ones."""
        draft, folder, follows = self._job.config, self._job.folder, None
        extras = draft.data.extra | {corpus.name: corpus.as_corpus() for corpus in self._synthetic}
        draft = replace(draft, data=replace(draft.data, extra=extras))
        if self._synthetic and not draft.teacher:
            draft, follows = replace(draft, init_from=str(folder.first_stage.best)), folder.first_stage
        return Run(begin(draft, folder, self._job, follows, teacher), folder, self._job)

    def _to_store(self, run: Run) -> Config:
        """Returns the run's final settings, without the paths inside its own folder, which may move."""
        draft = self._job.config
        return replace(run.config, data=replace(run.config.data, extra=draft.data.extra), init_from=draft.init_from)


def first_stage(config: Config) -> Config:
    """Returns the settings of the model that back-translates. It needs no test, and no search but sampling."""
    paired = {name: extra for name, extra in config.data.extra.items() if extra.path}
    data = replace(config.data, extra=paired, both_ways=True, export=None)
    auto = keys_left_to_the_corpus(config.auto)
    return replace(config, data=data, auto=auto, test=False, review_pairs=0, teacher=None)
