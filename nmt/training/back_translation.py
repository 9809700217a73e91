"""The runs of one job: one, or with back-translation (Sennrich et al., 2016a) three stages that each resume.

A first model trains in both directions. It translates the monolingual text into the source language. The run itself
then starts from its weights, with those pairs under a tag (Caswell et al., 2019).
"""

import logging
import signal
import time
from dataclasses import asdict, replace
from pathlib import Path

from nmt.config.parsing import first_device
from nmt.config.resolve import SEARCH_STAND_INS
from nmt.config.schema import Config, ExtraConfig
from nmt.corpus.files import read_lines
from nmt.corpus.identify import looks_like_sources
from nmt.corpus.mixture import BACK_TRANSLATED, read_monolingual
from nmt.experiments.runs import Job, RunFolder, is_first_rank
from nmt.inference.checkpoint import load_checkpoint
from nmt.inference.translator import Translator
from nmt.messages import InputError, Stopped
from nmt.storage import write_lines
from nmt.training.run import Run, dataset_as_in

log = logging.getLogger(__name__)

_CHUNK = 2000  # sentences that a kill may cost


class Stages:
    """Making one reads the first stage's input, and changes nothing on disk."""

    def __init__(self, job: Job) -> None:
        self._job, draft, folder = job, job.config, job.folder
        self._only_run = self._first_run = None
        if not monolingual_names(draft):
            self._only_run = Run(draft, folder, job)
        elif not (job.resuming and folder.first_stage.metrics_file.exists()):
            log.info("Stage 1 of 3: a model of both directions")
            self._first_run = Run(first_stage(draft), folder.first_stage, job)
            for name in monolingual_names(draft):  # so that a bad file is refused before any training
                if looks_like_sources(self._first_run.data.splits.train, read_monolingual(name, draft.data)):
                    raise InputError(
                        f"data.extra.{name}.monolingual is in the source language, and must be in the target"
                    )
        elif not folder.last.exists():  # or a changed corpus would be refused only after the back-translation
            _ = dataset_as_in(load_checkpoint(folder.first_stage.best), first_stage(draft)).parts
        self.config = self._only_run.config if self._only_run else draft

    def train(self) -> Run | None:
        """The last run, or None if it has paused."""
        if self._first_run:
            self._first_run.train()
        run = self._only_run or self._last_run()
        return run if run.train(self._job.pause_at) else None

    def _last_run(self) -> Run:
        draft, folder = self._job.config, self._job.folder
        if is_first_rank():
            log.info("Stage 2 of 3: back-translation")
            back_translate(draft, folder)
        wait_for_back_translations(draft, folder)
        log.info("Stage 3 of 3: training on with those pairs")
        run = Run(last_stage(draft, folder), folder, self._job, later_stage=True)
        if is_first_rank():  # what was chosen is stored, but not the paths inside a folder that may move
            typed = replace(run.config.data, extra=draft.data.extra)
            folder.write_config(asdict(replace(run.config, data=typed, init_from=draft.init_from)))
        return run


def monolingual_names(config: Config) -> list[str]:
    return [name for name, extra in config.data.extra.items() if extra.monolingual and extra.weight]


def first_stage(config: Config) -> Config:
    """It needs no test, and no search but sampling."""
    paired = {name: extra for name, extra in config.data.extra.items() if extra.path}
    data = replace(config.data, extra=paired, both_ways=True, export=None)
    auto = [key for key in config.auto if key not in SEARCH_STAND_INS]
    return replace(config, data=data, auto=auto, test=False, review_pairs=0)


def back_translate(config: Config, folder: RunFolder) -> None:
    """Sampled sources vary more than a beam's, and so teach more (Edunov et al., 2018)."""
    device = first_device(config.trainer.get("accelerator", "auto"), config.trainer.get("devices"))
    for name in monolingual_names(config):
        sources, targets = _files(folder, name)
        if sources.exists():
            continue
        if not targets.exists():  # the run's own copy, so that a resumed one goes on with the same lines
            write_lines(targets, read_monolingual(name, config.data))
        sentences, parts = read_lines(targets, "utf-8"), sources.with_suffix(".parts")
        translator = Translator.load(folder.first_stage.best, device=device, sample=True, seed=config.seed)
        chunks = {first: parts / f"{first}.txt" for first in range(0, len(sentences), _CHUNK)}
        for first, path in chunks.items():
            if not path.exists():
                translations = translator.translate_n_best(
                    sentences[first : first + _CHUNK], to=translator.directions[0][0], first_line=first + 1
                )
                write_lines(path, [best.text for (best,) in translations])
            log.info(f"Back-translated {min(first + _CHUNK, len(sentences)):,} of {len(sentences):,} lines of {name}")
        write_lines(sources, (line for path in chunks.values() for line in read_lines(path, "utf-8")))
        for path in parts.iterdir():
            path.unlink()
        parts.rmdir()


def wait_for_back_translations(config: Config, folder: RunFolder) -> None:
    """For the other ranks, while the first one writes them. If it ends, so do they."""
    while not all(_files(folder, name)[0].exists() for name in monolingual_names(config)):
        if folder.state() != "running":
            raise Stopped(signal.SIGTERM)
        time.sleep(0.5)


def last_stage(config: Config, folder: RunFolder) -> Config:
    extras = dict(config.data.extra)
    for name in monolingual_names(config):
        typed, files = extras[name], list(map(str, _files(folder, name)))
        extras[name] = ExtraConfig(path=files, weight=typed.weight, tag=typed.tag or BACK_TRANSLATED, synthetic=True)
    return replace(config, data=replace(config.data, extra=extras), init_from=str(folder.first_stage.best))


def _files(folder: RunFolder, name: str) -> tuple[Path, Path]:
    return folder.back_translation / f"{name}.source", folder.back_translation / f"{name}.target"
