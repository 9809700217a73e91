"""What a run starts from: its corpus, any checkpoint, and the two Lightning objects. Nothing here writes to disk."""

import logging
from dataclasses import dataclass, replace
from functools import partial

from nmt.config.building import build_subclass
from nmt.config.parsing import flatten, parse
from nmt.config.resolve import keys_left_to_the_corpus, with_choices
from nmt.config.schema import Config
from nmt.corpus.dataset import Dataset, read_dataset, read_in_languages_of, with_extras
from nmt.corpus.kept import kept_dataset, reread_dataset
from nmt.corpus.pairs import Seen
from nmt.experiments.inputs import checksums_of
from nmt.experiments.runs import Job, RunFolder
from nmt.experiments.shared_work import once
from nmt.inference.checkpoint import Checkpoint, Header, load_checkpoint
from nmt.inference.loading import Models
from nmt.messages import InputError, command, short_path
from nmt.model.registry import seeded
from nmt.training.datamodule import TranslationDataModule
from nmt.training.fine_tuning import fetched, grown
from nmt.training.members import members_that_fit, prepared_for
from nmt.training.module import TranslationModule
from nmt.training.preparation import Prepared, Start, digest_of, prepare, without_batching
from nmt.training.saving import load_weights

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Beginning:
    """A run before its first step."""

    module: TranslationModule
    data: TranslationDataModule
    last: Checkpoint | None  # the checkpoint that it resumes from
    parent: Checkpoint | None  # or that of another run, whose weights it starts with
    read_by: RunFolder  # the run that has read the corpus's files: this one, or its first stage


def begin(
    draft: Config, folder: RunFolder, job: Job, first_stage: RunFolder | None = None, teacher: Models | None = None
) -> Beginning:
    """Reads the corpus and any checkpoint. A run that follows a `first_stage` has that one's splits."""
    last, parent = _checkpoint_to_resume(folder, draft) if job.resuming else None, None
    if last:
        draft = parse(Config, with_choices(draft.values(), flatten(last.header.config.values())))
    elif draft.init_from:
        log.info(f"Starting from {draft.init_from}, with its architecture and tokenizers")
        parent, *others = load_checkpoint(draft.init_from).members
        if others:
            log.info("That is an ensemble. Each member of this run starts from the one with its number")

    is_in_a_sweep = bool(job.shared_folder)  # whose other jobs need the cores
    is_pretrained = bool(parent and parent.header.config.model.pretrained)
    data = build_data_module(draft if is_in_a_sweep or is_pretrained else _with_members_chosen(draft))
    if last:
        dataset = _dataset_of(folder, last.header, data, job.rereads)
    elif parent and first_stage:
        dataset = with_extras(first_stage_dataset(first_stage, data, job.rereads), data.draft.data)
    else:
        dataset = _new_dataset(data, parent, teacher.seen if teacher else Seen(), job.shared_folder)
    if not (last or parent) and draft.model.architecture == "pretrained":
        parent = fetched(draft, dataset)

    start = Start(data.given_tokenizers) if data.given_tokenizers else None
    if origin := last or parent:
        start = Start(origin.header.tokenizers, origin.header.config, may_grow=not last)
    data.prepared = prepared = prepare(data.draft, dataset, start, job.shared_folder)
    _say_choices(draft, prepared.config, len(dataset.splits.train))

    module = _build_module(prepared, parent, teacher)
    return Beginning(module, data, last, parent, folder if last or not first_stage else first_stage)


def begin_member(job: Job) -> Beginning:
    """Begins a member after the first. If the run starts from an ensemble, each member has a parent of its own."""
    prepared = prepared_for(job)
    last, parent = _checkpoint_to_resume(job.folder, prepared.config), None
    if prepared.config.init_from and not last:
        parents = load_checkpoint(prepared.config.init_from).members
        parent = parents[(job.member - 1) % len(parents)]
    data = build_data_module(prepared.config)
    data.prepared = prepared
    return Beginning(_build_module(prepared, parent), data, last, parent, job.folder)


def _with_members_chosen(draft: Config) -> Config:
    if "members" not in draft.auto:
        return draft
    return replace(draft, members=members_that_fit(draft), auto=[key for key in draft.auto if key != "members"])


def _build_module(prepared: Prepared, parent: Checkpoint | None, teacher: Models | None = None) -> TranslationModule:
    config = prepared.config
    with seeded(config.seed + 2):  # for a subclass's own layers
        module = build_subclass("module", config.module, TranslationModule, config, prepared.tokenizers)
    if parent:
        load_weights(module, grown(parent, prepared.tokenizers, config.seed), strict=True, new_layers=True)
        module.provenance = module.provenance.loaded_from(parent.header.provenance)
    module.provenance = prepared.noted_in(module.provenance.taught_by(teacher.lineage if teacher else ()))
    return module


def build_data_module(draft: Config) -> TranslationDataModule:
    return build_subclass("datamodule", draft.datamodule, TranslationDataModule, draft)


def first_stage_dataset(folder: RunFolder, data: TranslationDataModule, rereads: bool) -> Dataset:
    """Returns the corpora that a job's first stage has trained on."""
    return _dataset_of(folder, load_checkpoint(folder.best).header, data, rereads)


def _dataset_of(folder: RunFolder, header: Header, data: TranslationDataModule, rereads: bool) -> Dataset:
    """Returns the corpora that a checkpoint was trained on: from its run's folder, or else from their files."""
    fingerprint, inherited = header.provenance.split, header.provenance.inherited
    if not rereads and (kept := kept_dataset(folder.splits, fingerprint, inherited)):
        return kept
    config = data.draft.data.with_languages(*header.tokenizers.directions[0].codes)
    config = replace(config, extra={name: x for name, x in config.extra.items() if name in header.config.data.extra})
    anew = command("nmt-train", f"init_from={short_path(folder.last)}")
    remedy = f"to go on from its weights, start a new run with {anew} and your other settings"
    return reread_dataset(config, fingerprint, inherited, remedy, data.in_memory)


def _new_dataset(data: TranslationDataModule, parent: Checkpoint | None, taught: Seen, shared: str | None) -> Dataset:
    """Reads the corpora. What a parent or a teacher has seen stays out of a random validation and test split."""
    config, inherited = data.draft.data, parent.header.provenance.seen | taught if parent else taught
    read = partial(read_in_languages_of, parent.header.config.data) if parent else read_dataset
    text = shared and (checksums_of(config.locations()), data.in_memory and data.in_memory.fingerprint())
    key = without_batching(config), text, digest_of(inherited), parent and parent.header.tokenizers.directions
    return once(shared, key, partial(read, config, inherited, data.in_memory))


def _checkpoint_to_resume(folder: RunFolder, draft: Config) -> Checkpoint | None:
    if not folder.last.exists():
        if folder.metrics_file.exists():
            remedy = "init_from= starts from its weights"
            raise InputError(f"{folder.last} is gone, so the run cannot resume", key="resume", remedy=remedy)
        return None
    last = load_checkpoint(folder.last)
    if 0 < (draft.trainer.get("max_epochs") or 0) < last.epoch:
        cause = f"trainer.max_epochs must be at least {last.epoch}, which this run has reached"
        raise InputError(cause, key="trainer.max_epochs")
    return last


def _say_choices(draft: Config, config: Config, pairs: int) -> None:
    settings = flatten(config.values())
    unsaid = ("_dropout", "monitor") + (() if config.model.attention == "additive" else ("attention_size",))
    if keys := [key for key in keys_left_to_the_corpus(draft.auto) if not key.endswith(unsaid)]:
        log.info(f"Chosen for {pairs:,} pairs: {' '.join(f'{key}={settings[key]}' for key in keys)}")
