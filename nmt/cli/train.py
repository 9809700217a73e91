"""nmt-train"""

import os
import subprocess
import sys

from omegaconf import DictConfig

from nmt.cli.exits import one_line_errors, stop_on_signals
from nmt.cli.hydra_app import output_folder, run_app, typed_overrides
from nmt.cli.run_job import run_job
from nmt.config.compose import UNIQUE, plain
from nmt.config.typed import check_idle, idle_settings, override_key
from nmt.errors import InputError
from nmt.runs.job_spec import COMMAND, Job, reproducing, started_with_others
from nmt.runs.logs import log_to_terminal
from nmt.runs.resume import resumed_job
from nmt.sweep.supervisor import Score, Supervisor


def main() -> None:
    with one_line_errors():
        log_to_terminal()
        stop_on_signals()
        Supervisor.current = None
        run_app("train", _task)
        if Supervisor.current:
            _finish_sweep(Supervisor.current)


def _task(settings: DictConfig) -> Score | None:
    overrides = typed_overrides()
    values = plain(settings, overrides)
    if Supervisor.current:
        return Supervisor.current.add(values, overrides)
    path = output_folder()
    job = resumed_job(values, overrides) if values["resume"] else Job(str(path), values, reproducing(overrides))
    trainer = job.config.trainer
    if not job.resuming:
        check_idle(idle_settings(values, list(map(override_key, overrides))))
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


def _finish_sweep(supervisor: Supervisor) -> None:
    from nmt.cli.compare import show_leaderboard  # only now, to keep the start quick

    supervisor.run()
    show_leaderboard([supervisor.folder], supervisor.folder)
    supervisor.raise_for_unfinished()
