"""A whole training run, from its settings to its metrics.json."""

import logging
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from nmt.config.automatic import with_choices
from nmt.config.parsing import flatten
from nmt.config.schema import Config
from nmt.data.seen import Seen
from nmt.errors import InputError
from nmt.evaluation.review import write_review
from nmt.evaluation.search_choice import best_search
from nmt.evaluation.translating import HeldOut, evaluate
from nmt.inference.checkpoint import Checkpoint, load_checkpoint
from nmt.inference.engine import Engine
from nmt.inference.torch_backend import build_engine
from nmt.metrics.names import score_text
from nmt.metrics.overlap import overlap_metrics
from nmt.model.building import check_names
from nmt.runs.folder import RunFolder
from nmt.runs.formatting import short_path
from nmt.speed.devices import describe_device, note_on_unused_gpu, refuse_unusable_gpu
from nmt.storage import write_json
from nmt.text.samples import evenly
from nmt.training.callbacks.best_checkpoint import BestCheckpoint
from nmt.training.callbacks.epoch_report import EpochReport
from nmt.training.callbacks.last_checkpoint import LastCheckpoint
from nmt.training.callbacks.progress_bar import TerminalBar
from nmt.training.callbacks.time_estimate import TimeEstimate
from nmt.training.callbacks.validation_log import BEST_SO_FAR, as_code
from nmt.training.checkpoint_io import update_settings
from nmt.training.corpus_report import report_corpus
from nmt.training.corpus_size import sized_to_corpus
from nmt.training.data_summary import describe_data
from nmt.training.datamodule import TranslationDataModule
from nmt.training.fine_tuning import extended, with_architecture_of, with_languages_of
from nmt.training.module import TranslationModule
from nmt.training.trainer import build_trainer

log = logging.getLogger(__name__)

_ALWAYS_REVIEWED = 10_000  # pairs
_PACKAGES = ("nmt", "torch", "lightning", "hydra-core", "sacrebleu", "fastchrf", "sentencepiece", "numpy", "regex")


def check(config: Config) -> None:
    """The checks that need torch, before any work."""
    check_names(config.model)
    overlap_metrics(config.bleu, config.data.target_lang)
    refuse_unusable_gpu(config.trainer.get("accelerator", "auto"))
    build_trainer(config, [], None)


class Run:
    """Making one reads the corpus and any checkpoint, and changes nothing on disk.

    A `later_stage` starts from an earlier stage of the same job, and so must have that one's splits.
    """

    def __init__(self, config: Config, folder: RunFolder, resuming: bool, later_stage: bool = False) -> None:
        self.folder = folder
        earlier = Seen()
        self._last = load_checkpoint(folder.last) if resuming and folder.last.exists() else None
        if self._last:
            if 0 < (config.trainer.get("max_epochs") or 0) < self._last.epoch:
                raise InputError(f"trainer.max_epochs must be at least {self._last.epoch}, which this run has reached")
            header = self._last.header  # a sweep's job names neither a parent's architecture nor its languages
            config = with_architecture_of(self._last, config).with_languages(*header.tokenizers.directions[0].codes)
            data = TranslationDataModule(config, header.tokenizers, header.split, inherited=header.inherited)
            self.data, earlier = sized_to_corpus(data), header.seen
            self.module = TranslationModule(self.data.config, self.data.tokenizers)
        elif resuming and folder.metrics_file.exists():
            raise InputError(f"{folder.last} is gone, so the run cannot resume; init_from= starts from its weights")
        elif config.init_from:
            log.info(f"Starting from {config.init_from}, with its architecture and tokenizers")
            parent = load_checkpoint(config.init_from)
            config, header, earlier = with_architecture_of(parent, config), parent.header, parent.header.seen
            if later_stage:
                config = config.with_languages(*header.tokenizers.directions[0].codes)
                self.data = TranslationDataModule(config, None, header.split, inherited=header.inherited)
            else:
                self.data = with_languages_of(parent, TranslationDataModule(config, inherited=header.seen))
            parent = extended(parent, sized_to_corpus(self.data))
            self.data.tokenizers = parent.header.tokenizers
            self.module = TranslationModule.load_from_checkpoint(parent, self.data.config)
        else:
            self.data = sized_to_corpus(TranslationDataModule(config))
            self.module = TranslationModule(self.data.config, self.data.tokenizers)
        self.config = self.data.config.with_languages(*self.data.splits.languages)
        self._figures: dict[str, Any] = describe_data(self.data, earlier)

    def train(self, swept: dict[str, str]) -> None:
        config, folder = self.config, self.folder
        # Whatever a killed run logged after its last checkpoint is about to be logged again.
        first_step = self._last.step + 1 if self._last else 0
        logger = TensorBoardLogger(folder.path, name="", version="", default_hp_metric=False, purge_step=first_step)
        bar = [] if config.trainer.get("enable_progress_bar") is False else [TerminalBar()]
        savers = BestCheckpoint(folder, self.module, len(self.data.splits.val)), LastCheckpoint(folder, self.module)
        trainer = build_trainer(config, [*bar, TimeEstimate(), EpochReport(folder), *savers], logger)
        if trainer.is_global_zero:
            self._begin(trainer)
            for one in [] if self._last else trainer.loggers:
                shown = [{f"val/best_{name}": 0.0 for name in BEST_SO_FAR}] if one is logger else []
                one.log_hyperparams(_hyperparameters(config, swept), *shown)
        if config.init_from and not self._last and trainer.limit_val_batches and not config.trainer.get("fast_dev_run"):
            trainer.validate(self.module, self.data, verbose=False)  # they stay best.ckpt unless training beats them
            log.info(f"The starting weights have validation {score_text(self.module.scores, config.select_by)}")
        trainer.fit(self.module, self.data, ckpt_path=folder.last if self._last else None)
        history = self.module.progress.history
        unvalidated = trainer.global_step - (history[-1]["step"] if history else 0)
        validates = trainer.enable_validation and trainer.check_val_every_n_epoch in (1, None)
        if unvalidated and validates and self._last and self._last.step == trainer.max_steps:
            # The first release saved last.ckpt before the final validation, and a kill could fall between the two.
            trainer.validate(self.module, self.data, ckpt_path=folder.last, verbose=False)
        elif unvalidated and self.module.scores:
            log.warning(f"The last {unvalidated:,} steps were never validated, so best.ckpt is from before them")
        if trainer.is_global_zero:
            _say_limit(trainer)
            self._finish(trainer)

    def _begin(self, trainer: Trainer) -> None:
        config = self.config
        if config.data.export:
            self.data.splits.export(Path(config.data.export))
            log.info(f"Wrote the splits to {config.data.export}")
        self._figures |= report_corpus(self.data.splits, self.data.tokenizers, self.folder.path / "corpus_report.txt")
        self._figures["model/parameters"] = sum(parameter.numel() for parameter in self.module.parameters())
        device = f"{trainer.world_size} x " * (trainer.world_size > 1) + describe_device(trainer.strategy.root_device)
        log.info(
            f"Model: {config.model.architecture}, {self._figures['model/parameters']:,} parameters, "
            f"on {device} in {trainer.precision}"
        )
        if note := note_on_unused_gpu(config.trainer.get("accelerator", "auto")):
            log.info(note)
        if self._last:
            log.info(f"Resuming from step {self._last.step:,}")
        versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
        write_json(self.folder.path / "versions.json", versions)
        bleu = overlap_metrics(config.bleu, config.data.target_lang, self.data.splits.val.targets)["bleu"]
        signature = bleu.signature(len(self.data.splits.val.references))
        self.folder.update_status(device=device, split=self.data.fingerprint, signature=signature)

    def _finish(self, trainer: Trainer) -> None:
        progress = self.module.progress
        metrics = self._figures | progress.throughput() | {"train/seconds": progress.training_seconds}
        if self.folder.best.exists():  # not with trainer.limit_train_batches=0
            best = load_checkpoint(self.folder.best)
            metrics |= best.header.scores | {"best_epoch": best.epoch}
            if best.header.scores:
                _say_best(best, self.config.select_by)
            engine = build_engine([best], str(trainer.strategy.root_device), trainer.precision)
            if self.config.auto and not self.config.trainer.get("fast_dev_run"):
                self._choose_search(engine)
            for held_out in self.data.test_sets if self.config.test else ():
                metrics |= self._test(engine, held_out)
            if self.config.review_pairs and not self.config.trainer.get("fast_dev_run"):
                self._review(engine)
        write_json(self.folder.metrics_file, metrics)
        self.folder.update_status(seconds=progress.seconds)
        # The other figures have their curves.
        final = {tag: x for tag, x in metrics.items() if not tag.startswith("val/") and not tag.endswith("_per_second")}
        texts = {tag: value for tag, value in final.items() if isinstance(value, str)}
        for logger in trainer.loggers:
            for tag, text in texts.items() if isinstance(logger, TensorBoardLogger) else ():
                logger.experiment.add_text(tag, as_code([text]), trainer.global_step)  # type: ignore[attr-defined]
            logger.log_metrics({tag: final[tag] for tag in final if tag not in texts}, trainer.global_step)
            logger.finalize("success")

    def _choose_search(self, engine: Engine) -> None:
        choices = best_search(engine, self.data.splits.val, self.config)
        self.config = with_choices(self.config, choices)
        stored = {"search": asdict(self.config.search), "auto": self.config.auto}
        for path in (self.folder.best, self.folder.last):
            update_settings(path, stored)
        self.folder.write_config(self.folder.config() | stored)

    def _test(self, engine: Engine, held_out: HeldOut) -> dict[str, float | str]:
        name, corpus, _ = held_out
        if self.config.trainer.get("fast_dev_run"):
            corpus = corpus.select(range(min(len(corpus), self.config.data.batch_size)))
        if not corpus:
            log.info("There is no test split to score")
            return {}
        evaluation = evaluate(engine, held_out._replace(corpus=corpus), self.config.search, self.config.bleu)
        evaluation.write(self.folder.path / "test" / name)
        title = f"{f'Test {name}'.strip()}, {len(corpus):,} sentences, {self.config.search.description}:"
        log.info("\n".join(["", title, *evaluation.summary(), "", *([] if name else evaluation.samples())]))
        return evaluation.tagged(f"test/{name}" if name else "test")

    def _review(self, engine: Engine) -> None:
        kept, path = self.data.pairs.kept, self.folder.path / "review.csv"
        # Scoring a pair takes a third of the time of training on it, so this adds at most a ninth to a long run.
        rows = evenly(kept.tolist(), max(self.module.progress.pairs // 3, _ALWAYS_REVIEWED))
        write_review(path, engine, self.data.splits.train.select(rows), self.config.review_pairs)
        among = f", among {len(rows):,} of them," * (len(rows) < len(kept))
        log.info(f"The training pairs that the model finds least likely{among} are in {short_path(path)}")


def _say_limit(trainer: Trainer) -> None:
    if 0 < trainer.max_steps <= trainer.global_step:
        log.info(f"Reached trainer.max_steps={trainer.max_steps}")
    elif 0 < (trainer.max_epochs or 0) <= trainer.current_epoch:
        log.info(f"Reached trainer.max_epochs={trainer.max_epochs}, after {trainer.global_step:,} steps")


def _say_best(best: Checkpoint, select_by: str) -> None:
    scores = best.header.scores
    if best.epoch:
        log.info(f"Best: epoch {best.epoch}, validation {score_text(scores, select_by)}")
    else:
        log.warning(
            f"No epoch beat the starting weights (validation {score_text(scores, select_by)}), so best.ckpt keeps "
            "those. A lower optimizer.lr may help"
        )
    if select_by == "val/bleu" and scores["val/bleu"] < 2:
        log.info("A BLEU this low is mostly chance; select_by=val/chrf chooses the checkpoint more reliably")


def _hyperparameters(config: Config, swept: dict[str, str]) -> dict[str, Any]:
    """In a sweep only the swept settings, since TensorBoard's table shows the first five keys, constant or not."""
    settings = flatten(asdict(config))
    shown = {key: settings.get(key, choice) for key, choice in swept.items()} or settings
    return {key: value if isinstance(value, int | float | str) else str(value) for key, value in shown.items()}
