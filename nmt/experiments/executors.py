"""Carrying out one job of a sweep: in a process of its own on leased devices, here or on a cluster's node."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nmt.experiments.leases import Pool, available_cores
from nmt.experiments.runs import COMMAND, Job, is_first_rank
from nmt.messages import InputError, extra, one_line, short_path

_WATCHED = "NMT_WATCH_PARENT"
_SECONDS_TO_SAVE = 120
_GOOD_ENDS = ("finished", "paused")

_REQUEUES = 20
_SECONDS_OF_SILENCE = 20  # after which a node takes the sweep for dead
_SECONDS_BETWEEN_LOOKS = 10  # at SLURM's queue
# submitit's own names for these. All other settings go to the one kind of cluster, under its prefix.
_COMMON_SETTINGS = (
    *("timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes", "name"),
    "stderr_to_stdout",
)


class JobProcess:
    """A job in a process of its own, which logs to the job's file and stops if this process dies."""

    def __init__(self, job: Job, environment: dict[str, str], descriptors: Sequence[int] = ()) -> None:
        self.job = job
        with job.folder.log_file.open("ab") as log_file:
            self._process = subprocess.Popen(
                COMMAND,
                env=job.environment() | environment | {_WATCHED: "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log_file,
                pass_fds=descriptors,
                process_group=0,
            )

    @property
    def is_over(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        """Asks the job to save and stop."""
        self._process.terminate()

    def close(self) -> None:
        """Waits for the job, and leaves none of its ranks behind."""
        with self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_SAVE)
            if os.name == "posix":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)

    def failure(self) -> str | None:
        """Returns why the job has ended without finishing or pausing, if it has."""
        folder, exit_code = self.job.folder, self._process.poll()
        if exit_code is None or folder.state() in _GOOD_ENDS:
            return None
        if exit_code < 0 or exit_code in (130, 143):
            number = abs(exit_code) % 128
            name = signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
            return f"killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")
        return folder.status().get("error") or f"exit status {exit_code}; see {short_path(folder.log_file)}"


class LocalAttempt:
    """One job's way from waiting to its end. It leaves the outcome in the job's status.json."""

    def __init__(self, job: Job, cores: int) -> None:
        config, self.job = job.config, job
        if config.resume:
            raise InputError("resume= is for one run; a sweep carries on when run again into its hydra.sweep.dir")
        accelerator, devices = config.trainer.get("accelerator", "auto"), config.trainer.get("devices", 1)
        self._pool = Pool.for_job(accelerator, devices, config.jobs.per_gpu, config.jobs.cores or cores)
        self._process: JobProcess | None = None
        self._held = ExitStack()

    @property
    def awaits_device(self) -> bool:
        return self._process is None

    def poll(self) -> bool:
        """Starts the job once it can, and returns whether it is over."""
        if self._process is None:
            return self._try_to_start()
        if not self._process.is_over:
            return False
        self.close()
        if cause := self._process.failure():
            self.job.record(state="failed", error=cause)
        return True

    def stop(self) -> None:
        if self._process:
            self._process.stop()

    def close(self) -> None:
        """Waits for the job, and frees its devices."""
        self._held.close()

    def _try_to_start(self) -> bool:
        folder = self.job.folder
        with ExitStack() as held:
            if not (lease := held.enter_context(self._pool.lease())):
                return False
            folder.path.mkdir(exist_ok=True)
            try:
                held.enter_context(FileLock(folder.sweep_lock, timeout=0))
            except Timeout:  # another sweep has the same job
                return False
            if folder.state() == "finished":
                return True
            self.job.record(state="running", error=None, lease=lease.label)
            self._process = JobProcess(self.job, lease.environment, lease.descriptors)
            held.callback(self._process.close)
            self._held = held.pop_all()
        return False


def stop_when_orphaned() -> None:
    """Makes a job stop when its sweep dies, however that dies: its standard input then closes."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.get(_WATCHED) and is_first_rank():
        threading.Thread(target=watch, daemon=True).start()


class Cluster:
    """Submits jobs through submitit, with the `settings` under hydra.launcher. Its `kind` is slurm or local.

    Jobs go on only while the `heartbeat` file keeps changing.
    """

    def __init__(self, kind: str, settings: dict[str, Any], heartbeat: Path, requeues_typed: bool) -> None:
        self._kind, self._settings, self.heartbeat = kind, dict(settings), heartbeat
        self._folder = self._settings.pop("submitit_folder")
        requeues = self._settings.pop("max_num_timeout", None)
        self._options = {"slurm_max_num_timeout": requeues if requeues_typed else _REQUEUES}
        self._in_queue: set[str] = set()
        self._looked_at = time.monotonic()

    def submit(self, job: Job) -> "ClusterAttempt":
        with extra("slurm", "A sweep on a cluster"):
            import submitit

        settings = {
            name if name in _COMMON_SETTINGS else f"{self._kind}_{name}": value
            for name, value in self._settings.items()
        }
        if all(self._settings.get(name) is None for name in ("gpus_per_node", "gpus_per_task", "gres")):
            settings["gpus_per_node"] = _gpus_needed(job) or None
        try:
            executor = submitit.AutoExecutor(self._folder, cluster=self._kind, **self._options)
            executor.update_parameters(**{name: value for name, value in settings.items() if value is not None})
            submitted = executor.submit(_OnNode(job, self.heartbeat))
        except (RuntimeError, ValueError) as error:
            raise InputError(f"The cluster refused the job: {one_line(error)}") from error
        self._in_queue.add(submitted.job_id)
        return ClusterAttempt(job, self, submitted)

    def has_ended(self, submitted: Any) -> bool:
        """Whether the job has left the queue. submitit would take a requeued job for done, and miss a cancelled one."""
        if self._kind != "slurm":
            return bool(submitted.done())
        if time.monotonic() - self._looked_at > _SECONDS_BETWEEN_LOOKS:
            command = ["squeue", "--all", "--noheader", f"--user={os.getuid()}", "--format=%i"]
            listing = subprocess.run(command, capture_output=True, text=True)
            if listing.returncode == 0:  # a busy controller may answer next time
                self._in_queue = set(listing.stdout.split())
            self._looked_at = time.monotonic()
        return submitted.job_id not in self._in_queue


class ClusterAttempt:
    """One job's way from waiting to its end, as `LocalAttempt`, for a job that the cluster starts."""

    awaits_device = False

    def __init__(self, job: Job, cluster: Cluster, submitted: Any) -> None:
        self.job, self._cluster, self._submitted = job, cluster, submitted

    def poll(self) -> bool:
        if not self._cluster.has_ended(self._submitted):
            return False
        if self.job.folder.state() not in (*_GOOD_ENDS, "failed"):
            log_file = self._submitted.paths.stderr
            cause = f"see {short_path(log_file)}" if log_file.exists() else "it never left the queue"
            self.job.record(state="failed", error=f"the cluster's job {self._submitted.job_id} ended early; {cause}")
        return True

    def stop(self) -> None:
        with suppress(OSError):
            self._submitted.cancel(check=False)

    def close(self) -> None:
        """Does nothing, as the cluster ends the job in its own time."""


def _gpus_needed(job: Job) -> int:
    trainer = job.config.trainer
    if trainer.get("accelerator") in ("cpu", "mps"):
        return 0
    devices = trainer.get("devices", 1)
    if isinstance(devices, list):
        raise InputError("On a cluster trainer.devices is a number of GPUs, and the cluster chooses which")
    return 1 if devices in ("auto", -1) else devices


class _OnNode:
    """What submitit runs in the job's allocation."""

    def __init__(self, job: Job, heartbeat: Path) -> None:
        self._job, self._heartbeat = job, heartbeat

    def __call__(self) -> None:
        try:
            attempt = LocalAttempt(self._job, len(available_cores()))
        except InputError as error:
            self._job.record(state="failed", error=str(error))
            return
        beat, heard_at = "", time.monotonic()
        try:
            while time.monotonic() - heard_at < _SECONDS_OF_SILENCE and not attempt.poll():
                time.sleep(0.5)
                with suppress(OSError):
                    if (latest := self._heartbeat.read_text()) != beat:
                        beat, heard_at = latest, time.monotonic()
        finally:
            attempt.stop()
            attempt.close()

    def checkpoint(self) -> Any:
        """Shortly before the time is up, submitit calls this and puts the job back into the queue."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
