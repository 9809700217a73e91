"""nmt-train. Run as a module, it carries out one job, for a sweep or as one rank of several."""

import logging
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from omegaconf import DictConfig

from nmt.config.choices import keys_in_files
from nmt.config.compose import UNIQUE, output_folder, plain, run_app, typed_overrides
from nmt.config.overrides import check_idle, idle_settings
from nmt.config.parsing import parse
from nmt.config.schema import TRAINER_RULES, Config
from nmt.experiments.executors import stop_when_orphaned
from nmt.experiments.leaderboard import Leaderboard
from nmt.experiments.leases import available_cores
from nmt.experiments.runs import (
    CODE_GROUPS,
    COMMAND,
    Job,
    RunFolder,
    input_checksums,
    is_first_rank,
    reproducing,
    resumed_job,
    started_with_others,
)
from nmt.experiments.supervisor import Score, Supervisor
from nmt.messages import (
    InputError,
    Stopped,
    command,
    log_to_file,
    log_to_terminal,
    one_line_errors,
    short_path,
    stop_on_signals,
)

log = logging.getLogger("nmt.cli.train")  # its name is __main__ in a job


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
        _check_for_sweep(values, Supervisor.current)
        return Supervisor.current.add(values, overrides)
    if values["prune"]:
        raise InputError("prune compares the jobs of a sweep: put -m first")
    path = output_folder()
    job = resumed_job(values, overrides) if values["resume"] else Job(str(path), values, reproducing(overrides))
    trainer = job.config.trainer
    if not job.resuming:
        check_idle(idle_settings(values, [*overrides, *keys_in_files(overrides)]))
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


def _check_for_sweep(values: dict[str, Any], supervisor: Supervisor) -> None:
    """Before any job starts. Only a value that a search has drawn is left to fail alone."""
    try:
        config = parse(Config, values)
        model, plain_trainer = config.model, config.trainer.keys() <= {*TRAINER_RULES, "logger"}
        is_plain = model.architecture in ("bahdanau", "luong") and model.attention in (
            "additive",
            "general",
            "dot",
            "none",
        )
        if not (is_plain and plain_trainer and not config.bleu.tokenize):
            from nmt.training.run import check  # only now, as it takes seconds

            check(config, here=False)
    except InputError as error:
        if not (supervisor.is_search and any(key in str(error) for key in supervisor.swept_keys)):
            raise


def _finish_sweep(supervisor: Supervisor) -> None:
    supervisor.run()
    from nmt.experiments.comparison import Comparison  # only now, to keep the start quick

    Comparison(Leaderboard([supervisor.folder])).write_all(supervisor.folder)
    supervisor.raise_for_unfinished()


def run_job(job: Job) -> None:
    config, folder = job.config, job.folder
    stop_on_signals()
    # only now, so that a mistyped setting need not wait for it
    from nmt.model.registry import plugin_files
    from nmt.training.run import check
    from nmt.training.stages import Stages
    from nmt.training.trainer import silence_lightning

    silence_lightning()
    _leave_a_core_free()
    if not is_first_rank():
        log_to_terminal(level=logging.ERROR)
        with suppress(Stopped):  # Lightning would answer a failing rank by killing the first
            Stages(job).train()
        return
    check(config)
    with folder.claim(job.resuming), log_to_file(folder.log_file):
        inputs = input_checksums(config, plugin_files(config.model))  # first, so that an edit meanwhile shows
        stages = Stages(job)
        folder.write_config(asdict(stages.config))
        job.record(state="running", error=None, inputs=inputs)
        try:
            run = stages.train()
        except Stopped as stopped:
            folder.update_status(state="interrupted")
            again = [override for override in job.overrides if override.startswith(CODE_GROUPS)]
            log.info(f"{stopped}. To carry on:\n  {command('nmt-train', f'resume={short_path(folder.path)}', *again)}")
            raise
        except Exception as error:
            log.debug("The run failed", exc_info=True)
            with suppress(InputError):  # the disk may be the cause
                folder.update_status(state="failed", error=_cause(error))
            if re.search("out of memory|can't allocate memory", str(error)) or isinstance(error, MemoryError):
                raise InputError(
                    "There is too little memory: try a lower data.batch_tokens, or a smaller model"
                ) from error
            if isinstance(error, OSError) and not error.filename:  # as from TensorBoard's event file
                raise InputError(f"Cannot write to {folder.path}: {error.strerror or error}") from error
            raise
        folder.update_status(state="finished" if run else "paused")
        if not run:
            return
        _suggest_next_steps(folder, run.data.splits.val.sources[0], bool(run.data.test_sets))
        if not any(override.startswith("experiment=") for override in job.overrides):
            log.info("For a better model of your own data, add experiment=auto")


def _leave_a_core_free() -> None:
    """The threads wait for each other thousands of times a step, so one that has to share its core holds up all."""
    import torch

    are_allotted = any(name in os.environ for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "SLURM_JOB_ID"))
    if not are_allotted:
        all_but_one = max(len(available_cores()) - 1, 1)
        torch.set_num_threads(min(torch.get_num_threads(), all_but_one))


def _cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line if isinstance(error, InputError) else f"{type(error).__name__}: {first_line}"


def _suggest_next_steps(folder: RunFolder, sentence: str, has_test: bool) -> None:
    path = short_path(folder.path)
    log.info(f"The run is in {path}")
    if folder.best.exists():
        text = ["--", sentence] if sentence.startswith("-") else [sentence]
        split = [] if has_test else ["split=val"]
        steps = [
            command("nmt-translate", path, "--attention", "attention.png", *text),
            command("nmt-evaluate", f"checkpoint={path}", *split),
            command("tensorboard", "--logdir", path),
        ]
        log.info("\n  ".join(["Try next:", *steps]))


if __name__ == "__main__":
    with one_line_errors():
        log_to_terminal()
        stop_when_orphaned()
        run_job(Job.from_environment())
