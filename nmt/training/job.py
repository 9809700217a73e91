"""Carrying out one job in this process: claiming its folder, training, and recording how it ended."""

import logging
from contextlib import suppress

import torch

from nmt.config.schema import Config
from nmt.config.targets import describe
from nmt.corpus.files import file_holding
from nmt.experiments.inputs import changed_inputs, data_checksums, record_code, users_files
from nmt.experiments.resuming import resume_command
from nmt.experiments.runs import Job, is_first_rank
from nmt.inference.devices import is_out_of_memory
from nmt.messages import InputError, Stopped, command, log_to_file, log_to_terminal, short_path
from nmt.model.registry import plugin_files
from nmt.training.checks import check_settings
from nmt.training.members import threads_for
from nmt.training.run import Run
from nmt.training.stages import Stages
from nmt.training.starting import begin_member
from nmt.training.trainer import silence_lightning

log = logging.getLogger(__name__)


def carry_out(job: Job) -> None:
    """Starts or resumes the job's run."""
    config, folder = job.config, job.folder
    silence_lightning()
    torch.set_num_threads(threads_for(members=1))
    if job.member > 1:
        _train_member(job)
        return
    if not is_first_rank():
        log_to_terminal(level=logging.ERROR)
        with suppress(Stopped):  # Lightning would answer a failing rank by killing the first
            Stages(job).train()
        return
    check_settings(config)
    with folder.claim(job.resuming), log_to_file(folder.log_file):
        inputs = data_checksums(config) | _inputs_trained_on(job)  # first, so that an edit meanwhile shows
        stages = Stages(job)
        folder.write_config(stages.config.values())
        job.record(state="running", error=None, inputs=inputs, **{} if job.resuming else {"code": []})
        record_code(folder, users_files(config, plugin_files(config.model)))
        run = _train(job, stages)
        folder.update_status(state="finished" if run else "paused")
        if run:
            _suggest_next_steps(job, run)


def _train_member(job: Job) -> None:
    """Trains one member of an ensemble. The run's own process does all that comes before and after."""
    with job.folder.claim(resuming=True), log_to_file(job.folder.log_file):
        run = Run(begin_member(job), job.folder, job)
        job.folder.update_status(state="finished" if run.fit(job.pause_at) else "paused")


def _train(job: Job, stages: Stages) -> Run | None:
    """Trains, and notes in status.json if that is stopped or fails."""
    folder, recorded = job.folder, job.folder.status().get("inputs", {})
    try:
        return stages.train()
    except Stopped as stopped:
        folder.update_status(state="interrupted")
        log.info(f"{stopped}. To carry on:\n  {resume_command(folder, job.values)}")
        raise
    except Exception as error:
        log.debug("The run failed", exc_info=True)
        with suppress(InputError):  # the disk may be the cause
            folder.update_status(state="failed", error=describe(error))
        if is_out_of_memory(error):
            remedy = "try a lower data.batch_tokens, or a smaller model"
            raise InputError("There is too little memory", key="data.batch_tokens", remedy=remedy) from error
        if isinstance(error, OSError) and not error.filename:  # as from TensorBoard's event file
            raise InputError(f"Cannot write to {folder.path}: {error.strerror or error}") from error
        raise
    finally:
        with suppress(InputError):  # the user's code may have imported more as it ran
            imported = users_files(job.config, plugin_files(job.config.model))
            record_code(folder, [path for path in imported if str(path) not in recorded])


def _inputs_trained_on(job: Job) -> dict[str, str]:
    """Returns the checksums of the files that a resumed run has already learnt from, and says which have changed."""
    folder, texts = job.folder, _texts_to_translate(job.config)
    if not (job.resuming and (folder.last.exists() or folder.first_stage.last.exists())):
        return {}
    inputs = folder.status().get("inputs", {})
    if not folder.last.exists():  # they are translated as they are now
        inputs = {name: digest for name, digest in inputs.items() if name not in texts}
    for name in filter(inputs.__contains__, changed_inputs(folder) if inputs else []):
        if name in texts:
            remedy = "put the earlier text back, or start a new run in another folder"
            raise InputError(f"{name} has changed since this run began to train on its translations", remedy=remedy)
        if name.endswith(".py"):
            log.warning(f"Warning: {name} has changed since this run began, and it goes on with the new code")
        elif folder.splits.exists() or folder.first_stage.splits.exists():
            log.warning(f"Warning: {name} has changed since this run began, and it goes on with what it read then")
    return inputs


def _texts_to_translate(config: Config) -> list[str]:
    locations = (extra.sources or extra.monolingual for extra in config.data.extra.values())
    return [str(file_holding(location)) for location in locations if location]


def _suggest_next_steps(job: Job, run: Run) -> None:
    path, sentence = short_path(job.folder.path), run.data.splits.val.sources[0]
    log.info(f"The run is in {path}")
    if job.folder.best.exists():
        text = ["--", sentence] if sentence.startswith("-") else [sentence]
        split = [] if run.data.prepared.test_sets else ["split=val"]
        steps = [
            command("nmt-translate", path, "--attention", "attention.png", *text),
            command("nmt-evaluate", f"checkpoint={path}", *split),
            command("tensorboard", "--logdir", path),
        ]
        log.info("\n  ".join(["Try next:", *steps]))
    if not any(override.startswith("experiment=") for override in job.overrides):
        log.info("For a better model of your own data, add experiment=auto")
