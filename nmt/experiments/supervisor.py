"""Runs a sweep's jobs to their end, from one process. Each job's state is in its own status.json."""

import logging
import math
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmt.config.parsing import flatten
from nmt.config.schema import DATA_FILE_KEY, as_list
from nmt.corpus.files import is_present
from nmt.evaluation.scores import Ranking, score_text
from nmt.experiments.entries import Entry, setting_key
from nmt.experiments.executors import Cluster, ClusterAttempt, LocalAttempt
from nmt.experiments.leaderboard import Leaderboard
from nmt.experiments.leases import available_cores, visible_gpus
from nmt.experiments.planning import Request, plan_jobs, refuse_ignored_keys, set_aside_if_outdated
from nmt.experiments.pruning import RUNGS, judge
from nmt.experiments.runs import SWEEP_COMMAND, Job, say
from nmt.experiments.shared_work import new_shared_folder
from nmt.messages import InputError, Stopped, epoch_line
from nmt.storage import write_text

log = logging.getLogger(__name__)

_WORST_VALUE = -1000.0  # of a failed job, where 0 is not the worst that a score can be
_NEXT_IN_LINE = 8  # jobs that look for a free device
_PATIENCE = 3  # seconds without a running job, after which the sweep says what it waits for
_PAGE_SHARE = 0.05  # of the time, at most, goes into keeping leaderboard.html current
_PAGE_SECONDS = 30  # it is written at least this often, if that share allows, which shows that the sweep is alive


class Supervisor:
    """Plans and runs the jobs of one command. A search hands them over in several batches."""

    def __init__(
        self, folder: Path, swept_keys: list[str], cluster: Cluster | None, is_search: bool, command: str
    ) -> None:
        self._command = command  # which carries the sweep on
        self.folder, self.swept_keys, self.is_search, self._cluster = folder, swept_keys, is_search, cluster
        self._requests: list[Request] = []
        self._jobs: dict[str, Job] = {}  # by their folders, since two requests may have the same settings
        self._page_shows: Any = None  # how far each job had come when the page was written
        self._page_due = 0.0

    def plan(self, requests: Sequence[Request]) -> list[Job]:
        """Returns a job for each request. Bad settings are refused now, unless a search may have drawn them."""
        for error in (request.error for request in requests if request.error):
            if not self.is_search or error.key not in (None, *map(setting_key, self.swept_keys)):
                raise error
        self._requests += requests
        jobs = plan_jobs(self.folder, requests, self.swept_keys, Leaderboard([self.folder]).entries)
        if not any(job.folder.last.exists() for job in jobs):  # a stored sweep goes on as it began
            refuse_ignored_keys(self._requests, self.swept_keys, has_gpus=bool(self._cluster or visible_gpus().names))
        return jobs

    def run(self, jobs: list[Job]) -> None:
        """Runs the jobs until each has finished, failed or been pruned."""
        jobs = [job for job in jobs if self._jobs.setdefault(job.path, job) is job]
        method = jobs[0].values["prune"] if jobs else ""
        jobs = list(self._unfinished(jobs, bool(method)))
        try:
            with self._heartbeat(), new_shared_folder(self.folder) as shared:
                self._enlist(jobs)
                self._run_rungs([replace(job, shared_folder=str(shared)) for job in jobs], method)
        except (Stopped, KeyboardInterrupt):
            self._write_page(is_running=False)
            log.info(f"To carry on:\n  {self._command}")
            raise

    def _run_rungs(self, jobs: list[Job], method: str | None) -> None:
        """Runs the jobs up to each of the pruning `method`'s pauses, and then those that are left to their end."""
        for rung in RUNGS[method] if method else ():
            behind = [job for job in jobs if str(rung) not in job.folder.status().get("rungs", {})]
            self._carry_out([replace(job, pause_at=rung) for job in behind])
            for entry in judge(Leaderboard([self.folder]), str(method), rung):
                say(entry.folder, f"pruned after {rung:.0%} of its training")
            jobs = [job for job in jobs if job.folder.state() not in ("finished", "failed", "pruned")]
        self._carry_out(jobs)

    def finish(self) -> None:
        """Writes the leaderboard and the table, and raises if any job has failed."""
        from nmt.experiments.comparison import Comparison  # only now, to keep the start quick

        Comparison(Leaderboard([self.folder])).write_all(self.folder)
        folders = [job.folder for job in self._jobs.values()]
        if unfinished := [folder for folder in folders if folder.state() not in ("finished", "pruned")]:
            for folder in unfinished:
                log.error(f"  {folder.path.name}: {folder.status().get('error') or folder.state()}")
            raise InputError(f"{len(unfinished)} of {len(folders)} jobs did not finish; their causes are listed above")

    def score_of(self, job: Job) -> float:
        """Returns a job's score, of which more is better. A failure gets the worst, as raising would end a search."""
        entry = Entry.planned(job.folder, job.values, job.overrides)
        with suppress(InputError):
            entry = Entry.read(job.folder)
        tag = str(entry.settings["select_by"])  # the run may have chosen it
        if tag == "val/loss" and any(key.startswith(("tokenizer", "experiment")) for key in self.swept_keys):
            tag = "val/bleu"  # losses do not compare across tokenizers
        if tag in entry.metrics and entry.state != "failed":
            return float(Ranking.of(tag, entry.status.get("lower_is_better", ())).value(entry.metrics[tag]))
        return 0.0 if tag in ("auto", "val/bleu", "val/chrf", "val/chrfpp") else _WORST_VALUE

    def _unfinished(self, jobs: list[Job], pruning: bool) -> Iterator[Job]:
        """Yields the jobs that still have to run, and refuses any whose corpus is missing."""
        for job in jobs:
            if job.folder.state() != "running":
                set_aside_if_outdated(job)
            state = job.folder.state()
            if (state == "finished" and job.folder.metrics()) or (state == "pruned" and pruning):
                say(job.folder, f"already {state}")
                continue
            named = [files for key, files in flatten(job.values).items() if DATA_FILE_KEY.fullmatch(key)]
            named = [] if job.folder.splits.exists() and job.folder.last.exists() else named  # it has its own pairs
            for location in (location for files in named for location in as_list(files)):
                if not is_present(location):
                    raise InputError(f"There is no file at {location}")
            yield job

    def _enlist(self, jobs: list[Job]) -> None:
        """Lists the jobs in their folders, with their order."""
        write_text(self.folder / SWEEP_COMMAND, f"{self._command}\n")
        first_number = len(list(self.folder.glob("*/status.json")))
        for number, job in enumerate(jobs, start=first_number):
            if job.folder.state() not in ("running", "paused"):
                status: dict[str, Any] = {"state": "waiting", "error": None}
                if not self.is_search and not job.folder.status():
                    status["order"] = number
                job.record(**status)

    def _carry_out(self, jobs: list[Job]) -> None:
        """Starts each job as soon as it has a device, and follows them all to their end."""
        watches: list[_Watch] = []
        try:
            for job in jobs:
                if started := self._attempt(job, len(jobs)):
                    watches.append(started)
            say_why_at = time.monotonic() + _PATIENCE
            while watches:
                in_line = [watch for watch in watches if watch.attempt.awaits_device][:_NEXT_IN_LINE]
                for watch in [watch for watch in watches if not watch.attempt.awaits_device] + in_line:
                    if watch.poll():
                        watches.remove(watch)
                if not all(watch.attempt.awaits_device for watch in watches):
                    say_why_at = time.monotonic() + _PATIENCE
                elif watches and time.monotonic() > say_why_at:
                    log.info("Waiting for a GPU or cores, which the jobs of another sweep on this machine hold")
                    say_why_at = math.inf
                progress, waited = [watch.progress for watch in watches], time.monotonic() - self._page_due
                if watches and waited > (_PAGE_SECONDS if progress == self._page_shows else 0):
                    self._page_shows = progress
                    self._write_page(is_running=True)
                time.sleep(random.uniform(0.1, 0.2))  # uneven, or two sweeps could forever take one GPU each of two
        finally:
            for watch in watches:
                watch.attempt.stop()
            for watch in watches:
                watch.attempt.close()

    def _attempt(self, job: Job, job_count: int) -> "_Watch | None":
        try:
            if job.folder.state() == "paused":
                job.record(state="waiting")
            if self._cluster:
                return _Watch(self._cluster.submit(job))
            return _Watch(LocalAttempt(job, max(len(available_cores()) // job_count, 1)))
        except (InputError, OSError) as error:
            _fail(job, error)
            return None

    def _write_page(self, is_running: bool) -> None:
        from nmt.experiments.comparison import Comparison  # only now, to keep the start quick

        began = time.process_time()
        with suppress(InputError, OSError):  # the jobs go on, and the sweep's end reports it
            comparison = Comparison(Leaderboard([self.folder]))
            # Drawing takes time too, so the promise is generous.
            within = 2 * _PAGE_SECONDS + 10 * (time.process_time() - began) / _PAGE_SHARE
            comparison.write_page(self.folder, next_within=within + _PAGE_SECONDS if is_running else None)
        self._page_due = time.monotonic() + (time.process_time() - began) / _PAGE_SHARE

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        """Keeps a file changing for the cluster's nodes, which stop their jobs if this process dies."""
        over = threading.Event()

        def beat(path: Path) -> None:
            while not over.wait(1):
                with suppress(OSError):
                    path.write_text(str(time.time()))
            path.unlink(missing_ok=True)

        if self._cluster:
            (thread := threading.Thread(target=beat, args=[self._cluster.heartbeat])).start()
        try:
            yield
        finally:
            over.set()
            if self._cluster:
                thread.join()


class _Watch:
    """Follows one attempt, and says what its job's status.json gains."""

    def __init__(self, attempt: LocalAttempt | ClusterAttempt) -> None:
        self.attempt, folder = attempt, attempt.job.folder
        self._verb = "resumed" if folder.last.exists() else "started"
        self._epochs = len(folder.status().get("history", []))

    @property
    def progress(self) -> tuple[str, int]:
        """A value that changes when the job starts, and with each of its epochs."""
        return self._verb, self._epochs

    def poll(self) -> bool:
        job, folder = self.attempt.job, self.attempt.job.folder
        try:
            over = self.attempt.poll()
        except (InputError, OSError) as error:
            self.attempt.close()
            _fail(job, error)
            return True
        if self.attempt.awaits_device and not over:
            return False
        status = folder.status()
        if self._verb and status.get("state") == "running":
            say(folder, f"{self._verb} on {status.get('lease')}")
            self._verb = ""
        for entry in status.get("history", [])[self._epochs :]:
            say(folder, epoch_line(entry))
            self._epochs += 1
        if over and folder.state() == "finished":
            say(folder, f"finished, best val {score_text(folder.metrics(), folder.config()['select_by'])}")
        elif over and folder.state() != "paused":
            say(folder, f"failed: {status.get('error')}")
        return over


def _fail(job: Job, error: Exception) -> None:
    say(job.folder, f"failed: {error}")
    with suppress(InputError):  # the disk may be the cause
        job.record(state="failed", error=str(error))
