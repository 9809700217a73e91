"""Running jobs on a cluster, through submitit."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from nmt.errors import InputError, extra
from nmt.runs.job_spec import Job
from nmt.sweep.leases import available_cores
from nmt.sweep.local import LocalAttempt

_REQUEUES = 20
_SECONDS_OF_SILENCE = 20  # after which a node takes the sweep for dead
# submitit's own names for these. All other settings go to the one kind of cluster, under its prefix.
_COMMON_SETTINGS = (
    *("timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes", "name"),
    "stderr_to_stdout",
)


class Cluster:
    """`settings` are those under hydra.launcher. Jobs go on only while the `heartbeat` file keeps changing."""

    def __init__(self, settings: dict[str, Any], heartbeat: Path, requeues_typed: bool) -> None:
        self._settings, self.heartbeat = dict(settings), heartbeat
        self._kind = "slurm" if self._settings.pop("_target_").endswith("SlurmLauncher") else "local"
        self._folder = self._settings.pop("submitit_folder")
        requeues = self._settings.pop("max_num_timeout", None)
        self._options = {"slurm_max_num_timeout": requeues if requeues_typed else _REQUEUES}

    def submit(self, job: Job) -> "ClusterAttempt":
        with extra("slurm", "A sweep on a cluster"):
            import submitit

        settings = {
            name if name in _COMMON_SETTINGS else f"{self._kind}_{name}": value
            for name, value in self._settings.items()
        }
        if all(self._settings.get(name) is None for name in ("gpus_per_node", "gpus_per_task", "gres")):
            settings["gpus_per_node"] = _gpus_needed(job) or None
        logging.getLogger("submitit").setLevel(logging.ERROR)  # it warns at each look if the cluster keeps no accounts
        try:
            executor = submitit.AutoExecutor(self._folder, cluster=self._kind, **self._options)
            executor.update_parameters(**{name: value for name, value in settings.items() if value is not None})
            return ClusterAttempt(job, executor.submit(_OnNode(job, self.heartbeat)))
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"The cluster refused the job: {cause}") from error


class ClusterAttempt:
    """As `LocalAttempt`, for a job that the cluster starts."""

    def __init__(self, job: Job, submitted: Any) -> None:
        self.job, self._submitted = job, submitted

    def poll(self) -> bool:
        if not self._submitted.done():
            return False
        try:
            self._submitted.result()
        except Exception as error:  # it was cancelled or timed out, or its node failed
            cause = str(error).strip().partition("\n")[0]
            self.job.record(state="failed", error=f"the cluster's job {self._submitted.job_id} ended early: {cause}")
        return True

    def stop(self) -> None:
        with suppress(OSError):
            self._submitted.cancel(check=False)

    def close(self) -> None:
        """The cluster ends the job in its own time."""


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
