"""The one process that runs a sweep. Hydra only lists the jobs; each job's state is in its own status.json."""

import logging
import os
import random
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict

from nmt.config.parsing import flatten
from nmt.config.schema import DATA_FILE_KEY, as_list, identity
from nmt.corpus.files import is_present
from nmt.evaluation.scores import merit, score_text
from nmt.experiments.executors import Cluster, ClusterAttempt, LocalAttempt
from nmt.experiments.hparams import write_hparams
from nmt.experiments.leaderboard import Entry, Leaderboard, setting_key
from nmt.experiments.leases import available_cores
from nmt.experiments.planning import Request, plan_jobs, refuse_idle_keys, set_aside_if_outdated
from nmt.experiments.pruning import RUNGS, import_optuna, judge
from nmt.experiments.runs import Job, reproducing, say
from nmt.experiments.shared_work import new_shared_folder
from nmt.messages import InputError, epoch_line, short_path

log = logging.getLogger(__name__)

_HUGE_LOSS = 1000.0
_IN_TURN = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"
_NEXT_IN_LINE = 8  # jobs that look for a free device
_PAGE_SHARE = 0.05  # of the time, at most, goes into keeping leaderboard.html current


class Supervisor:
    current: ClassVar["Supervisor | None"] = None  # Hydra has no way to hand it from its callback to the task

    def __init__(self, folder: Path, swept_keys: list[str], cluster: Cluster | None, is_search: bool) -> None:
        self.folder, self.swept_keys, self.is_search, self._cluster = folder, swept_keys, is_search, cluster
        self._requests: dict[str, Request] = {}  # these two by their identity, since two may have the same settings
        self._jobs: dict[str, Job] = {}
        self._page_is_stale, self._page_due = True, 0.0

    def add(self, values: dict[str, Any], overrides: list[str]) -> "Score":
        self._requests.setdefault(identity(values), Request(values, reproducing(overrides)))
        return Score(self, identity(values))

    def run(self) -> None:
        """Runs the jobs that have been added, until each has finished, failed or been pruned."""
        requests = {name: request for name, request in self._requests.items() if name not in self._jobs}
        if not requests:
            return
        stored = Leaderboard([self.folder]).entries
        jobs = plan_jobs(self.folder, list(requests.values()), self.swept_keys, stored)
        self._jobs |= zip(requests, jobs, strict=True)
        if not any(job.folder.last.exists() for job in jobs):  # a stored sweep goes on as it began
            refuse_idle_keys(list(self._requests.values()), self.swept_keys)
        method = jobs[0].values["prune"]
        if method:
            import_optuna()  # so that its absence is told before any job starts
        rungs = RUNGS[method] if method else ()
        jobs = list(self._unfinished(jobs, bool(method)))
        self._enlist(jobs, first_number=len(stored))
        with self._heartbeat(), new_shared_folder(self.folder) as shared:
            jobs = [replace(job, shared_folder=str(shared)) for job in jobs]
            for rung in rungs:
                behind = [job for job in jobs if str(rung) not in job.folder.status().get("rungs", {})]
                self._carry_out([replace(job, pause_at=rung) for job in behind])
                for entry in judge(Leaderboard([self.folder]), method, rung):
                    say(entry.folder, f"pruned after {rung:.0%} of its training")
                jobs = [job for job in jobs if job.folder.state() not in ("finished", "failed", "pruned")]
            self._carry_out(jobs)

    def raise_for_unfinished(self) -> None:
        folders = [job.folder for job in self._jobs.values()]
        if unfinished := [folder for folder in folders if folder.state() not in ("finished", "pruned")]:
            for folder in unfinished:
                log.error(f"  {folder.path.name}: {folder.status().get('error') or folder.state()}")
            raise InputError(f"{len(unfinished)} of {len(folders)} jobs did not finish; their causes are listed above")

    def score_of(self, name: str) -> float:
        """More is better. A failure gets the worst score, because raising would end an Optuna study."""
        job = self._jobs[name]
        entry = Entry.planned(job.folder, job.values, job.overrides)
        with suppress(InputError):
            entry = Entry.read(job.folder)
        tag = str(entry.settings["select_by"])  # the run may have chosen it
        if tag == "val/loss" and any(key.startswith(("tokenizer", "experiment")) for key in self.swept_keys):
            tag = "val/bleu"  # losses do not compare across tokenizers
        if tag in entry.metrics and entry.state != "failed":
            return merit(tag, entry.metrics[tag])
        return min(0.0, merit(tag, _HUGE_LOSS))

    def _unfinished(self, jobs: list[Job], pruning: bool) -> Iterator[Job]:
        for job in jobs:
            if job.folder.state() != "running":
                set_aside_if_outdated(job)
            state = job.folder.state()
            if (state == "finished" and job.folder.metrics()) or (state == "pruned" and pruning):
                say(job.folder, f"already {state}")
                continue
            named = [files for key, files in flatten(job.values).items() if DATA_FILE_KEY.fullmatch(key)]
            for location in (location for files in named for location in as_list(files)):
                if not is_present(location):
                    raise InputError(f"There is no file at {location}")
            yield job

    def _enlist(self, jobs: list[Job], first_number: int) -> None:
        """Lists the jobs in their folders, and tells TensorBoard what sets all of the sweep's jobs apart."""
        for number, job in enumerate(jobs, start=first_number):
            if job.folder.state() not in ("running", "paused"):
                status: dict[str, Any] = {"state": "waiting", "error": None}
                if not self.is_search and not job.folder.status():
                    status["order"] = number
                job.record(**status)
        board = Leaderboard([self.folder])
        keys = dict.fromkeys([*map(setting_key, self.swept_keys), *board.keys])
        logged = [entry for entry in board.entries if entry.settings.get("trainer.logger") is not False]
        if jobs and logged:
            write_hparams({entry.folder.path: {key: entry.settings.get(key) for key in keys} for entry in logged})

    def _carry_out(self, jobs: list[Job]) -> None:
        watches: list[_Watch] = []
        try:
            for job in jobs:
                if started := self._attempt(job, len(jobs)):
                    watches.append(started)
            while watches:
                in_line = [watch for watch in watches if watch.attempt.awaits_device][:_NEXT_IN_LINE]
                for watch in [watch for watch in watches if not watch.attempt.awaits_device] + in_line:
                    if watch.poll():
                        watches.remove(watch)
                        self._page_is_stale = True
                if watches and self._page_is_stale and time.monotonic() > self._page_due:
                    self._write_page()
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

    def _write_page(self) -> None:
        from nmt.experiments.comparison import Comparison  # only now, to keep the start quick

        began = time.process_time()
        with suppress(InputError, OSError):  # the jobs go on, and the sweep's end reports it
            Comparison(Leaderboard([self.folder])).write_page(self.folder)
        self._page_is_stale, self._page_due = False, time.monotonic() + (time.process_time() - began) / _PAGE_SHARE

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        """For the cluster's nodes, which stop their jobs if this process dies."""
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


@dataclass(frozen=True)
class Score:
    """What the task gives Hydra. Optuna's sweeper lists a batch of trials, and asking for a score runs them."""

    supervisor: Supervisor
    identity: str

    def __float__(self) -> float:
        try:
            self.supervisor.run()
        except InputError as error:  # the sweeper would take it for a bad score
            sys.exit(f"Error: {error}")
        return float(self.supervisor.score_of(self.identity))


class _Watch:
    """Follows one attempt, and says what its job's status.json gains."""

    def __init__(self, attempt: LocalAttempt | ClusterAttempt) -> None:
        self.attempt, folder = attempt, attempt.job.folder
        self._verb = "resumed" if folder.last.exists() else "started"
        self._epochs = len(folder.status().get("history", []))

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


class StartSweep(Callback):
    """Hydra calls this before it lists any job."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            Supervisor.current = _supervisor_for(config)
        except (InputError, OSError) as error:  # Hydra would only warn, and go on
            sys.exit(f"Error: {error}")


def _supervisor_for(config: DictConfig) -> Supervisor:
    if os.name != "posix":
        raise InputError("A sweep needs Linux or macOS; on Windows, run it in WSL")
    if config.hydra.sweeper.get("storage") and not version("sqlalchemy").startswith("1."):
        raise InputError(
            "hydra.sweeper.storage crashes this Optuna, and is not needed: "
            "a search resumes when it is run again with the same hydra.sweep.dir"
        )
    params = config.hydra.sweeper.get("params") or {}
    typed = OverridesParser.create().parse_overrides(list(config.hydra.overrides.task))
    listed = OverridesParser.create().parse_overrides([f"{key}={value}" for key, value in params.items()])
    swept = [
        key
        for key, override in {override.key_or_group: override for override in listed + typed}.items()
        if override.is_sweep_override()
    ]
    if "prune" in swept:
        raise InputError("prune is for the whole sweep, and takes one value")
    folder = Path(config.hydra.sweep.dir).expanduser().absolute()
    OmegaConf.update(config, "hydra.sweep.dir", str(folder).replace("${", r"\${"))
    folder.mkdir(parents=True, exist_ok=True)
    cluster = None
    if "submitit" in config.hydra.launcher._target_:
        settings: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
        heartbeat = folder / f".sweep-{secrets.token_hex(4)}"
        cluster = Cluster(settings, heartbeat, requeues_typed="max_num_timeout" in str(config.hydra.overrides))
    with open_dict(config.hydra):
        config.hydra.launcher = {"_target_": _IN_TURN}
    log.info(f"Sweeping into {short_path(folder)}; to finish it later, add hydra.sweep.dir={short_path(folder)}")
    return Supervisor(folder, swept, cluster, is_search="BasicSweeper" not in config.hydra.sweeper._target_)
