"""A job's own process, tied to the life of the one that started it."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nmt.runs.job_spec import COMMAND, Job, is_first_rank
from nmt.sweep.leases import Lease

_WATCHED = "NMT_WATCH_PARENT"
_SECONDS_TO_SAVE = 120


@contextmanager
def job_process(job: Job, lease: Lease) -> Iterator["subprocess.Popen[bytes]"]:
    """On leaving, the job is asked to save and stop, and none of its ranks stays behind."""
    with job.folder.log_file.open("ab") as errors:
        process = subprocess.Popen(
            COMMAND,
            env=job.environment() | lease.environment | {_WATCHED: "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # the job logs to its file
            stderr=errors,
            pass_fds=lease.descriptors,
            process_group=0,
        )
    with process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_SAVE)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def stop_when_orphaned() -> None:
    """In the job: its standard input closes when the sweep's worker dies, however it dies."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.get(_WATCHED) and is_first_rank():
        threading.Thread(target=watch, daemon=True).start()
