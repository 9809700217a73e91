"""The one process that runs a sweep. Hydra only lists the jobs; each job's state is in its own status.json."""

import logging
import os
import random
import re
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict

from nmt.config.compose import load_values
from nmt.config.parsing import assign, flatten, parse
from nmt.config.resolve import idle_settings, override_key
from nmt.config.schema import CHANGED_DEFAULTS, JobsConfig, identity
from nmt.evaluation.scores import merit, score_text
from nmt.experiments.executors import Cluster, ClusterAttempt, LocalAttempt, available_cores
from nmt.experiments.runs import OUTDATED, Job, RunFolder, changed_input, reproducing
from nmt.messages import InputError, epoch_line, short_path

log = logging.getLogger(__name__)

_HUGE_LOSS = 1000.0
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
        if tag == "val/loss" and any(key.startswith(("tokenizer", "experiment")) for key in self._swept_keys):
            tag = "val/bleu"  # losses do not compare across tokenizers
        if tag in metrics:
            return merit(tag, metrics[tag])
        return min(0.0, merit(tag, _HUGE_LOSS))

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
    swept = [
        key
        for key, override in {override.key_or_group: override for override in listed + typed}.items()
        if override.is_sweep_override()
    ]
    parse(
        JobsConfig,
        load_values([override.input_line or "" for override in typed if not override.is_sweep_override()])["jobs"],
        "jobs",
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


def plan_job(sweep: Path, values: dict[str, Any], overrides: list[str], swept_keys: list[str]) -> Job:
    """Its folder is named by the swept settings for people, and by a hash of all settings for a later sweep."""
    swept = {key: override.partition("=")[2] for override in overrides if (key := override_key(override)) in swept_keys}
    overrides = reproducing(overrides)
    if earlier := sorted(sweep.glob(f"*-{identity(values)}")):
        return Job(str(earlier[0]), values, overrides, resuming=True, swept=swept)
    for folder in (RunFolder(path.parent) for path in sorted(sweep.glob("*/config.yaml"))):
        same_keys = {*map(override_key, folder.status().get("overrides", []))} == {*map(override_key, overrides)}
        if same_keys and _is_of_an_earlier_release(folder, values):
            former = _with_defaults_of(folder, values, overrides)
            if folder.path.name.endswith(f"-{identity(former)}"):
                say(folder, "began under an earlier release, and keeps that one's defaults")
                return Job(str(folder.path), former, overrides, resuming=True, swept=swept)
    name = ",".join(f"{key}={_brief(value)}" for key, value in swept.items())
    return Job(str(sweep / f"{name[:160] or 'job'}-{identity(values)}"), values, overrides, resuming=True, swept=swept)


def idle_everywhere(jobs: list[Job]) -> dict[str, str]:
    """The typed keys that have no effect in any of these jobs, where that would mislead, each with the reason."""
    idle = [idle_settings(job.values, job.overrides) for job in jobs]
    keys = [key for key in idle[0] if all(key in others for others in idle)]
    return {key: idle[0][key].reason for key in keys if idle[0][key].misleads or key in jobs[0].swept}


def without_misleading_overrides(job: Job) -> Job:
    """A size that is meant for the sweep's other jobs is no part of the command that reproduces this one."""
    idle = idle_settings(job.values, job.overrides)
    misleading = [key for key in idle if idle[key].misleads]
    return replace(job, overrides=[override for override in job.overrides if override_key(override) not in misleading])


def set_aside_if_outdated(job: Job) -> None:
    """A job whose files have changed runs again. Nothing of it is lost."""
    folder = job.folder
    if not (changed := changed_input(folder)):
        return
    names = (folder.path.parent / OUTDATED / f"{folder.path.name}.{number}" for number in count(1))
    place = next(name for name in names if not name.exists())
    try:
        place.parent.mkdir(exist_ok=True)
        folder.path.rename(place)
    except OSError as error:
        raise InputError(f"{changed} has changed, but {folder.path} cannot be moved aside: {error.strerror}") from error
    say(folder, f"runs again, as {changed} has changed; its earlier results are in {OUTDATED}/{place.name}")


def say(folder: RunFolder, message: str) -> None:
    log.info(f"[{folder.path.name.rpartition('-')[0]}] {message}")


def _is_of_an_earlier_release(folder: RunFolder, values: dict[str, Any]) -> bool:
    """Those had no scaled scores, whatever the model."""
    return values["model"]["scale_scores"] and not flatten(folder.config()).get("model.scale_scores")


def _with_defaults_of(folder: RunFolder, values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    values, stored, typed = deepcopy(values), flatten(folder.config()), set(map(override_key, overrides))
    for key in stored.keys() & CHANGED_DEFAULTS - typed - {*values.get("auto", [])}:
        assign(values, key, stored[key])
    return values


def _brief(value: str) -> str:
    if re.fullmatch(r"\d\.\d{7,}(e-\d+)?", value):  # as Optuna draws them
        return f"{float(value):.3g}"
    return re.sub(r"[^\w.+-]+", "_", value.rstrip("/'\"").rpartition("/")[2]).strip("_")[:40]
