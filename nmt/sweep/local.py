"""Running jobs on this machine: each in a process of its own, on leased devices."""

import os
import signal
import subprocess
import threading
from contextlib import ExitStack, suppress

from filelock import FileLock, Timeout

from nmt.errors import InputError
from nmt.runs.job_spec import COMMAND, Job, is_first_rank
from nmt.sweep.leases import Pool

_WATCHED = "NMT_WATCH_PARENT"
_SECONDS_TO_SAVE = 120


class LocalAttempt:
    """One job's way from waiting to its end. It leaves the outcome in the job's status.json."""

    def __init__(self, job: Job, cores: int) -> None:
        config, self.job = job.config, job
        if config.resume:
            raise InputError("resume= is for one run; a sweep carries on when run again into its hydra.sweep.dir")
        accelerator, devices = config.trainer.get("accelerator", "auto"), config.trainer.get("devices", 1)
        self._pool = Pool.for_job(accelerator, devices, config.jobs.per_gpu, config.jobs.cores or cores)
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()

    def poll(self) -> bool:
        """Starts the job once it can. True when it is over."""
        if self._process is None:
            return self._try_to_start()
        if self._process.poll() is None:
            return False
        self.close()
        if self.job.folder.state() != "finished":
            self.job.record(state="failed", error=self._cause(self._process.returncode))
        return True

    def stop(self) -> None:
        """Asks the job to save and stop."""
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        """Waits for the job, leaves none of its ranks behind, and frees its devices."""
        with self._held:
            if self._process:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_SECONDS_TO_SAVE)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)

    def _try_to_start(self) -> bool:
        folder = self.job.folder
        with ExitStack() as held:
            if not (lease := held.enter_context(self._pool.lease())):
                return False
            folder.path.mkdir(exist_ok=True)
            try:
                held.enter_context(FileLock(folder.path / ".sweep.lock", timeout=0))
            except Timeout:  # another sweep has the same job
                return False
            if folder.state() == "finished":
                return True
            self.job.record(state="running", error=None, lease=lease.label)
            process = subprocess.Popen(
                COMMAND,
                env=self.job.environment() | lease.environment | {_WATCHED: "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,  # the job logs to its file
                stderr=held.enter_context(folder.log_file.open("ab")),
                pass_fds=lease.descriptors,
                process_group=0,
            )
            self._process, self._held = held.enter_context(process), held.pop_all()
        return False

    def _cause(self, exit_code: int) -> str:
        folder = self.job.folder
        if exit_code < 0 or exit_code in (130, 143):
            name = signal.Signals(abs(exit_code) % 128).name
            return f"killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")
        last_line = folder.log_file.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
        return folder.status().get("error") or last_line.removeprefix("Error: ") or f"exit status {exit_code}"


def stop_when_orphaned() -> None:
    """In the job: its standard input closes when the process that started it dies, however it dies."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.get(_WATCHED) and is_first_rank():
        threading.Thread(target=watch, daemon=True).start()
