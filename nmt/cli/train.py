"""nmt-train"""

import os
import subprocess
import sys
from pathlib import Path

from omegaconf import DictConfig

from nmt.cli.exits import one_line_errors
from nmt.cli.hydra_app import is_sweep, output_folder, run_app, typed_overrides
from nmt.cli.run_job import run_job
from nmt.config.compose import UNIQUE, plain
from nmt.errors import InputError
from nmt.runs.job_spec import COMMAND, Job, reproducing, started_with_others
from nmt.runs.logs import log_to_terminal
from nmt.runs.resume import resumed_job
from nmt.sweep.plan import Plan, sweeping
from nmt.sweep.worker import run_sweep_job


def main() -> None:
    with one_line_errors():
        log_to_terminal()
        with sweeping():
            run_app("train", _task)
            if plan := Plan.current():
                _conclude(plan)


def _task(settings: DictConfig) -> float | None:
    log_to_terminal()  # a sweep calls this in a worker process
    if is_sweep():
        return run_sweep_job(plain(settings), typed_overrides())
    path, values, overrides = output_folder(), plain(settings), typed_overrides()
    job = resumed_job(values, overrides) if values["resume"] else Job(str(path), values, reproducing(overrides))
    trainer = job.config.trainer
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


def _conclude(plan: Plan) -> None:
    from nmt.cli.compare import show_leaderboard

    show_leaderboard([Path(plan.folder)], Path(plan.folder))
    plan.raise_for_unfinished()
