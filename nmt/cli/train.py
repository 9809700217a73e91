"""nmt-train. Run as a module, it carries out one job, for a sweep or as one rank of several."""

import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

from omegaconf import DictConfig

from nmt.config.choices import typed_keys
from nmt.config.compose import UNIQUE, is_sweep, output_folder, plain, run_app, typed_overrides
from nmt.config.overrides import BUILT_IN_ATTENTIONS, ignored_settings, report_ignored
from nmt.config.parsing import parse
from nmt.config.schema import TRAINER_RULES, Config
from nmt.config.targets import code_settings, describe
from nmt.experiments.executors import stop_when_orphaned
from nmt.experiments.planning import Request
from nmt.experiments.resuming import resumed_job
from nmt.experiments.runs import COMMAND, Job, is_first_rank, reproducing, started_with_others
from nmt.messages import InputError, log_to_terminal, one_line_errors, stop_on_signals


def main() -> None:
    with one_line_errors():
        log_to_terminal()
        stop_on_signals()
        run_app("train", _task)


def _task(settings: DictConfig) -> Request | None:
    """Trains one run. In a sweep it only checks a job's settings, and hands them to the launcher."""
    overrides = typed_overrides()
    values = plain(settings, overrides)
    if is_sweep():
        return Request(values, reproducing(overrides), _mistake_in(values))
    if values["prune"]:
        raise InputError("prune compares the jobs of a sweep", key="prune", remedy="put -m first")
    path = output_folder()
    job = resumed_job(values, overrides) if values["resume"] else Job(str(path), values, reproducing(overrides))
    trainer = job.config.trainer
    if not job.resuming:
        report_ignored(ignored_settings(values, typed_keys(overrides)))
    apart = trainer.get("num_nodes", 1) > 1 or (trainer.get("devices") != 1 and started_with_others())
    if apart and not job.resuming and path.name.endswith(UNIQUE):
        raise InputError("trainer.num_nodes above 1, torchrun and srun need hydra.run.dir, so that all use one folder")
    if trainer.get("devices") != 1 or "strategy" in trainer:
        # Lightning starts the other ranks by running the command again, which must not go through Hydra twice.
        sys.stdout.flush()
        if os.name != "posix":  # Windows cannot replace a process
            sys.exit(subprocess.call(COMMAND, env=job.environment()))
        os.execve(COMMAND[0], COMMAND, job.environment())
    run_job(job)
    return None


def _mistake_in(values: dict[str, Any]) -> InputError | None:
    """Returns what is wrong with the settings of a sweep's job, so that it is told before any job starts."""
    try:
        config = parse(Config, values)
        is_built_in = (
            config.model.architecture in ("bahdanau", "luong") and config.model.attention in BUILT_IN_ATTENTIONS
        )
        has_usual_trainer = config.trainer.keys() <= {*TRAINER_RULES, "logger"}
        if not (is_built_in and has_usual_trainer) or config.bleu.tokenize or code_settings(values):
            from nmt.training.checks import check_settings  # only now, as it takes seconds

            check_settings(config, here=False)
    except InputError as error:
        return error
    return None


def run_job(job: Job) -> None:
    stop_on_signals()
    _ = job.config  # a mistyped setting need not wait for torch
    from nmt.training.job import carry_out

    carry_out(job)


if __name__ == "__main__":
    with one_line_errors():
        log_to_terminal()
        stop_when_orphaned()
        given = Job.from_environment()
        try:
            run_job(given)
        except Exception as failure:
            if given.shared_folder and is_first_rank():  # the sweep reports it from there
                with suppress(InputError):  # the disk may be the cause
                    given.folder.update_status(error=describe(failure))
            raise
