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
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict

from nmt.config.compose import load_values
from nmt.config.parsing import parse
from nmt.config.schema import JobsConfig
from nmt.errors import InputError
from nmt.metrics.names import score_text
from nmt.runs.formatting import epoch_line, short_path
from nmt.runs.job_spec import Job
from nmt.sweep.cluster import Cluster, ClusterAttempt
from nmt.sweep.leases import available_cores
from nmt.sweep.local import LocalAttempt
from nmt.sweep.plan import idle_everywhere, plan_job, say, set_aside_if_outdated, without_misleading_overrides

log = logging.getLogger(__name__)

_WORST_LOSS = 1000.0
_IN_TURN = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"


class Supervisor:
    current: ClassVar["Supervisor | None"] = None  # Hydra has no way to hand it from its callback to the task

    def __init__(self, folder: Path, swept_keys: list[str], cluster: Cluster | None) -> None:
        self.folder, self._swept_keys, self._cluster = folder, swept_keys, cluster
        self._jobs: dict[str, Job] = {}  # by their folders, since two may have the same settings
        self._waiting: list[Job] = []

    def add(self, values: dict[str, Any], overrides: list[str]) -> "Score":
        job = plan_job(self.folder, values, overrides, self._swept_keys)
        if job.path not in self._jobs:
            self._jobs[job.path] = job
            self._waiting.append(job)
        return Score(self, job)

    def run(self) -> None:
        """Runs the jobs that have been added, until each has finished or failed."""
        jobs, self._waiting = self._waiting, []
        if not jobs:
            return
        if not any(job.folder.last.exists() for job in jobs):  # a stored sweep goes on as it began
            for key, reason in idle_everywhere(list(self._jobs.values())).items():
                raise InputError(f"{key} has no effect {reason}, so its jobs would all be the same run")
        watches: list[_Watch] = []
        try:
            with self._heartbeat():
                for job in self._unfinished(jobs):
                    watches += self._attempt(without_misleading_overrides(job), len(jobs))
                while watches:
                    for watch in list(watches):
                        if watch.poll():
                            watches.remove(watch)
                    time.sleep(random.uniform(0.1, 0.2))  # uneven, or two sweeps could forever take one GPU each of two
        finally:
            for watch in watches:
                watch.attempt.stop()
            for watch in watches:
                watch.attempt.close()

    def raise_for_unfinished(self) -> None:
        if unfinished := [job.folder for job in self._jobs.values() if job.folder.state() != "finished"]:
            for folder in unfinished:
                log.error(f"  {folder.path.name}: {folder.status().get('error') or folder.state()}")
            raise InputError(
                f"{len(unfinished)} of {len(self._jobs)} jobs did not finish; their causes are listed above"
            )

    def score_of(self, job: Job) -> float:
        """More is better. A failure gets the worst score, because raising would end an Optuna study."""
        metrics = job.folder.metrics()
        tag = str((job.folder.config() if metrics else job.values)["select_by"])  # the run may have chosen it
        if tag != "val/loss":
            return metrics.get(tag, 0.0)
        if any(key.startswith(("tokenizer", "experiment")) for key in self._swept_keys):
            return metrics.get("val/bleu", 0.0)  # losses do not compare across tokenizers
        return -metrics.get(tag, _WORST_LOSS)

    def _unfinished(self, jobs: list[Job]) -> Iterator[Job]:
        for job in jobs:
            if job.folder.state() != "running":
                set_aside_if_outdated(job)
            if job.folder.state() == "finished":
                say(job.folder, "already finished")
            else:
                yield job

    def _attempt(self, job: Job, job_count: int) -> list["_Watch"]:
        try:
            if self._cluster:
                return [_Watch(self._cluster.submit(job))]
            return [_Watch(LocalAttempt(job, max(len(available_cores()) // job_count, 1)))]
        except (InputError, OSError) as error:
            _fail(job, error)
            return []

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
    job: Job

    def __float__(self) -> float:
        try:
            self.supervisor.run()
        except InputError as error:  # the sweeper would take it for a bad score
            sys.exit(f"Error: {error}")
        return float(self.supervisor.score_of(self.job))


class _Watch:
    """Follows one attempt, and says what its job's status.json gains."""

    def __init__(self, attempt: LocalAttempt | ClusterAttempt) -> None:
        self.attempt, folder = attempt, attempt.job.folder
        self._verb = "resumed" if folder.last.exists() else "started"
        self._epochs = len(folder.status().get("history", []))
        if folder.status().get("state") == "running" and folder.state() != "running":  # as a kill left it
            folder.update_status(state="interrupted")

    def poll(self) -> bool:
        job, folder = self.attempt.job, self.attempt.job.folder
        try:
            over = self.attempt.poll()
        except (InputError, OSError) as error:
            self.attempt.close()
            _fail(job, error)
            return True
        status = folder.status()
        if self._verb and status.get("state") == "running":
            say(folder, f"{self._verb} on {status.get('lease')}")
            self._verb = ""
        for entry in status.get("history", [])[self._epochs :]:
            say(folder, epoch_line(entry))
            self._epochs += 1
        if over and folder.state() == "finished":
            say(folder, f"finished, best val {score_text(folder.metrics(), folder.config()['select_by'])}")
        elif over:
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
    swept = [key for key, one in {one.key_or_group: one for one in listed + typed}.items() if one.is_sweep_override()]
    parse(
        JobsConfig, load_values([one.input_line or "" for one in typed if not one.is_sweep_override()])["jobs"], "jobs"
    )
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
    return Supervisor(folder, swept, cluster)
