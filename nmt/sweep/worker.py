"""One job of a sweep, as seen from the worker that watches over it."""

import logging
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from nmt.config.upgrade import identity
from nmt.errors import InputError, Stopped
from nmt.metrics.names import score_text
from nmt.runs.folder import RunFolder
from nmt.runs.formatting import epoch_line
from nmt.runs.job_spec import Job, override_key, reproducing
from nmt.sweep.job_process import job_process
from nmt.sweep.leases import Pool
from nmt.sweep.plan import WORST_LOSS, Plan

log = logging.getLogger(__name__)

_BUSY = threading.Lock()  # held while this worker has a job


def run_sweep_job(values: dict[str, Any], overrides: list[str]) -> float:
    """The best `select_by`, with a loss negated, so that more is better.

    A failure is recorded and gets the worst score, because raising would end an Optuna study.
    """
    plan = Plan.current()
    assert plan is not None
    if os.getpid() != plan.pid:
        _follow_the_main_process(plan.notes)
    swept = {key: one.partition("=")[2] for one in overrides if (key := override_key(one)) in plan.swept}
    path = _job_path(plan, values, swept)
    job = Job(str(path), values, reproducing(overrides), resuming=True, swept=swept)
    with _BUSY, suppress(Stopped):
        plan.check()
        plan.enrol(path.name)
        path.mkdir(exist_ok=True)
        with FileLock(path / ".sweep.lock"):  # two jobs may have the same settings
            if job.folder.state() == "finished":
                _say(job.folder, "already finished")
            else:
                _attempt(job, plan)
    metrics = job.folder.metrics()
    tag = str((job.folder.config() if metrics else values)["select_by"])  # the run may have chosen it
    return -metrics.get(tag, WORST_LOSS) if tag == "val/loss" else metrics.get(tag, 0.0)


@cache
def _follow_the_main_process(notes: str) -> None:
    """When to stop is for the main process to say. If that is killed, the worker lets its job save, and exits."""

    def watch() -> None:
        while os.path.exists(notes):
            time.sleep(0.2)
        with _BUSY:
            os._exit(0)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=watch, daemon=True).start()


def _attempt(job: Job, plan: Plan) -> None:
    folder = job.folder
    try:
        config = job.config
        if config.resume:
            raise InputError("resume= is for one run; a sweep carries on when run again into its hydra.sweep.dir")
        accelerator, devices = config.trainer.get("accelerator", "auto"), config.trainer.get("devices", 1)
        pool = Pool.for_job(accelerator, devices, config.jobs.per_gpu, plan.cores_per_job)
        with pool.lease(plan.check) as lease:
            plan.check()
            _record(job, state="running", error=None, lease=lease.label)
            _say(folder, f"{'resumed' if folder.last.exists() else 'started'} on {lease.label}")
            with job_process(job, lease) as process:
                _relay_epochs(process, folder, plan)
        if folder.state() != "finished":
            raise InputError(_cause(folder, process.returncode))
        _say(folder, f"finished, best val {score_text(folder.metrics(), folder.config()['select_by'])}")
    except (InputError, OSError) as error:
        _say(folder, f"failed: {error}")
        with suppress(InputError):
            _record(job, state="failed", error=str(error))


def _record(job: Job, **status: Any) -> None:
    if not job.folder.config_file.exists():
        job.folder.write_config(job.values)
    job.folder.update_status(overrides=job.overrides, **status)


def _relay_epochs(process: "subprocess.Popen[bytes]", folder: RunFolder, plan: Plan) -> None:
    shown = len(folder.status().get("history", []))
    while process.returncode is None:
        plan.check()
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
        history = folder.status().get("history", [])
        for entry in history[shown:]:
            _say(folder, epoch_line(entry))
        shown = len(history)


def _cause(folder: RunFolder, exit_code: int) -> str:
    if exit_code < 0 or exit_code in (130, 143):
        name = signal.Signals(abs(exit_code) % 128).name
        return f"killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")
    last_line = folder.log_file.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
    return folder.status().get("error") or last_line.removeprefix("Error: ") or f"exit status {exit_code}"


def _job_path(plan: Plan, values: dict[str, Any], swept: dict[str, str]) -> Path:
    """Named by the swept settings for people, and by a hash of all settings for a later sweep."""
    digest = identity(values)
    if earlier := sorted(Path(plan.folder).glob(f"*-{digest}")):
        return earlier[0]
    name = ",".join(f"{key}={_brief(value)}" for key, value in swept.items())
    return Path(plan.folder, f"{name[:160] or 'job'}-{digest}")


def _brief(value: str) -> str:
    if re.fullmatch(r"\d\.\d{7,}(e-\d+)?", value):  # as Optuna draws them
        return f"{float(value):.3g}"
    return re.sub(r"[^\w.+-]+", "_", value.rstrip("/'\"").rpartition("/")[2]).strip("_")[:40]


def _say(folder: RunFolder, message: str) -> None:
    log.info(f"[{folder.path.name.rpartition('-')[0]}] {message}")
