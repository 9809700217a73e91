"""Carries out one training job, in the command's own process or as `python -m nmt.cli.run_job`."""

import logging
from contextlib import suppress
from dataclasses import asdict

from nmt.cli.exits import one_line_errors, stop_on_signals
from nmt.errors import InputError, Stopped
from nmt.runs.folder import RunFolder
from nmt.runs.formatting import command, short_path
from nmt.runs.inputs import input_checksums
from nmt.runs.job_spec import Job, is_first_rank
from nmt.runs.logs import log_to_file, log_to_terminal
from nmt.runs.resume import CODE_GROUPS
from nmt.speed.importing import importing_torch
from nmt.sweep.local import stop_when_orphaned

log = logging.getLogger("nmt.cli.run_job")


def run_job(job: Job) -> None:
    config, folder = job.config, job.folder
    stop_on_signals()
    with importing_torch():  # only now, so that a mistyped setting need not wait for it
        from nmt.model.building import plugin_files
        from nmt.training.pipeline import check
        from nmt.training.stages import Stages
        from nmt.training.trainer import silence_lightning

    silence_lightning()
    if not is_first_rank():
        log_to_terminal(level=logging.ERROR)
        with suppress(Stopped):  # Lightning would answer a failing rank by killing the first
            Stages(config, folder, job.resuming).train(job.swept)
        return
    check(config)
    with folder.claim(job.resuming), log_to_file(folder.log_file):
        inputs = input_checksums(config, plugin_files(config.model))  # first, so that an edit meanwhile shows
        stages = Stages(config, folder, job.resuming)
        folder.write_config(asdict(stages.config))
        folder.update_status(state="running", error=None, overrides=job.overrides, inputs=inputs)
        try:
            splits = stages.train(job.swept).data.splits
        except Stopped as stopped:
            folder.update_status(state="interrupted")
            again = [override for override in job.overrides if override.startswith(CODE_GROUPS)]
            log.info(f"{stopped}. To carry on:\n  {command('nmt-train', f'resume={short_path(folder.path)}', *again)}")
            raise
        except Exception as error:
            log.debug("The run failed", exc_info=True)
            with suppress(InputError):  # the disk may be the cause
                folder.update_status(state="failed", error=_cause(error))
            if isinstance(error, OSError) and not error.filename:  # as from TensorBoard's event file
                raise InputError(f"Cannot write to {folder.path}: {error.strerror or error}") from error
            raise
        folder.update_status(state="finished")
        _suggest_next_steps(folder, splits.val.sources[0], bool(splits.test))
        if not any(override.startswith("experiment=") for override in job.overrides):
            log.info("For a better model of your own data, add experiment=auto")


def _cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line if isinstance(error, InputError) else f"{type(error).__name__}: {first_line}"


def _suggest_next_steps(folder: RunFolder, sentence: str, has_test: bool) -> None:
    path = short_path(folder.path)
    log.info(f"The run is in {path}")
    if folder.best.exists():
        steps = [
            command(
                "nmt-translate", path, "--attention", "attention.png", *["--"] * sentence.startswith("-"), sentence
            ),
            command("nmt-evaluate", f"checkpoint={path}", *["split=val"] * (not has_test)),
            command("tensorboard", "--logdir", path),
        ]
        log.info("\n  ".join(["Try next:", *steps]))


if __name__ == "__main__":
    with one_line_errors():
        log_to_terminal()
        stop_when_orphaned()
        run_job(Job.from_environment())
