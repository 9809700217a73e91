"""A run of several models, which train side by side and then translate as an ensemble.

The run's own process trains the first member. Each other one is a job in a process of its own, and in members/NUMBER.
"""

import logging
import os
import pickle
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import torch
from lightning import Callback

from nmt.config.schema import Config
from nmt.experiments.executors import JobProcess
from nmt.experiments.leases import available_cores, free_memory
from nmt.experiments.runs import Job, RunFolder
from nmt.experiments.shared_work import new_shared_folder
from nmt.inference.devices import trains_on_gpu
from nmt.messages import InputError, short_path
from nmt.training.preparation import Prepared

log = logging.getLogger(__name__)

_MOST_CHOSEN = 4
_MEMORY_EACH = 2 * 2**30  # bytes
_SEED_STRIDE = 1_000_003  # so that runs with neighbouring seeds share no member
_PREPARED = "prepared"  # the file in which the first member leaves its corpus for the others
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")

_LIBRARY_THREADS = torch.get_num_threads()  # one for each physical core, unless the user has said otherwise


def threads_for(members: int) -> int:
    """Returns the number of threads that each member trains with.

    Threads wait for each other all the time, so one that shares its core holds up all. Unless the user or a sweep has
    allotted the cores, members with several threads therefore leave one core free.
    """
    are_allotted = any(name in os.environ for name in (*_THREAD_VARIABLES, "SLURM_JOB_ID"))
    cores = _LIBRARY_THREADS if are_allotted else min(_LIBRARY_THREADS, len(available_cores()) - 1)
    return max(cores // members, 1)


def members_that_fit(draft: Config) -> int:
    """Chooses `members` for `auto`: one to each idle core, as far as the memory goes. A student stays one model."""
    cores = available_cores()
    if _LIBRARY_THREADS == 1 or not draft.may_have_members or draft.teacher or trains_on_gpu(draft):
        return 1
    loads = psutil.cpu_percent(interval=0.5, percpu=True)
    idle = round(len(cores) - sum(load for core, load in enumerate(loads) if str(core) in cores) / 100)
    return max(min(_MOST_CHOSEN, _LIBRARY_THREADS, idle, free_memory() // _MEMORY_EACH), 1)


class OtherMembers(Callback):
    """Trains the members after the first. As a callback it ends the run soon after one of them fails."""

    def __init__(self, prepared: Prepared, folder: RunFolder, job: Job) -> None:
        self._prepared, self._folder, self._job = prepared, folder, job
        self.folders = [folder.member(number) for number in range(2, prepared.config.members + 1)]
        self._processes: list[JobProcess] = []

    @contextmanager
    def training(self, pause_at: float | None) -> Iterator[None]:
        """Runs them while the block trains the first. It then waits for them or, after an error, stops them."""
        threads = threads_for(self._prepared.config.members)
        torch.set_num_threads(threads)
        with ExitStack() as started:
            if self.folders:
                shared = started.enter_context(new_shared_folder(self._folder.path))
                (shared / _PREPARED).write_bytes(pickle.dumps(self._prepared))
                log.info(f"{len(self.folders) + 1} members train side by side. The lines below are the first one's")
            for number, folder in enumerate(self.folders, start=2):
                job = replace(
                    self._job, path=str(folder.path), shared_folder=str(shared), pause_at=pause_at, member=number
                )
                folder.path.mkdir(parents=True, exist_ok=True)
                folder.update_status(state="waiting", error=None)
                self._processes.append(process := JobProcess(job, dict.fromkeys(_THREAD_VARIABLES, str(threads))))
                started.callback(process.close)
                started.callback(process.stop)
            yield
            while not all(process.is_over for process in self._processes):
                self._check()
                time.sleep(0.2)
            self._check()
        torch.set_num_threads(threads_for(1))

    def on_train_epoch_start(self, *_: Any) -> None:
        self._check()

    def _check(self) -> None:
        for process in self._processes:
            if cause := process.failure():
                remedy = f"resume={short_path(self._job.folder.path)} carries all of them on"
                raise InputError(f"Member {process.job.member} has failed: {cause}", key="members", remedy=remedy)


def prepared_for(job: Job) -> Prepared:
    """Returns the corpus that the first member has prepared, with the settings for the `job`'s member."""
    assert job.shared_folder
    prepared: Prepared = pickle.loads(Path(job.shared_folder, _PREPARED).read_bytes())
    seed = (prepared.config.seed + (job.member - 1) * _SEED_STRIDE) % 2**32
    return replace(prepared, config=replace(prepared.config, seed=seed, loggers={}))
