"""A run's folder, and the job that starts or resumes the run in it."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from nmt.config.overrides import override_key
from nmt.config.parsing import AUTO, assign, parse
from nmt.config.resolve import keys_left_to_the_corpus
from nmt.config.schema import OPEN_GROUPS, Config
from nmt.config.stored import upgrade
from nmt.messages import InputError
from nmt.storage import SPLITS_FILE, is_locked, write_json, write_text

log = logging.getLogger(__name__)

OUTDATED = "outdated"  # in a sweep's folder: the jobs whose corpus or code has changed since they ran
SWEEP_COMMAND = "command.txt"  # in a sweep's folder: the latest command, which also carries it on

_VARIABLE = "NMT_JOB"  # the environment reaches the ranks that Lightning starts, too
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast
COMMAND = [sys.executable, "-P", "-m", "nmt.cli.train"]
_NOT_SETTINGS = ("hydra.", "hydra/", "jobs.", "sweep=", "cluster=", "resume=", "prune=")


class RunFolder:
    """The files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "checkpoints" / "best.ckpt"
        self.last = path / "checkpoints" / "last.ckpt"
        self.config_file = path / "config.yaml"
        self.status_file = path / "status.json"
        self.metrics_file = path / "metrics.json"
        self.log_file = path / "train.log"
        self.splits = path / SPLITS_FILE
        self.corpus_report = path / "corpus_report.txt"
        self.code = path / "code"
        self.validation = path / "validation"
        self.back_translation = path / "back-translation"
        self.distillation = path / "distillation"
        self.members = path / "members"
        self._lock_file = path / ".lock"
        self.sweep_lock = path / ".sweep.lock"  # which a sweep holds for its job, also while that starts up

    @property
    def first_stage(self) -> "RunFolder":
        """The folder of the model that back-translates."""
        return RunFolder(self.back_translation / "model")

    def member(self, number: int) -> "RunFolder":
        """Returns the folder of an ensemble's member, from the second on. The first trains in the run's own."""
        return RunFolder(self.members / str(number))

    @contextmanager
    def claim(self, resuming: bool) -> Iterator[None]:
        """Holds the folder for one process. A folder whose run never saved anything may be used again."""
        lock = FileLock(self._lock_file)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=1)
        except Timeout as error:
            raise InputError(f"Another run is training in {self.path}") from error
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}") from error
        try:
            saved = self.best, self.last, self.metrics_file, self.first_stage.last
            if not resuming and any(file.exists() for file in saved):
                remedy = "choose another hydra.run.dir, or use resume="
                raise InputError(f"{self.path} already holds a run", key="hydra.run.dir", remedy=remedy)
            for members in () if resuming else (self.members, self.first_stage.members):
                for stale in members.glob("*/checkpoints/*.ckpt"):  # of a run whose first member never saved
                    stale.unlink()
            for partial in self.path.glob("*/.*.partial"):  # left by a kill in the middle of a save
                partial.unlink()
            yield
        finally:
            lock.release()

    def config(self) -> dict[str, Any]:
        """Returns the stored settings, with today's keys."""
        try:
            values = upgrade(dict(yaml.load(self.config_file.read_text(encoding="utf-8"), _YAML_LOADER)))
            for key in keys_left_to_the_corpus(values["auto"]):  # earlier releases wrote a typical value there
                assign(values, key, AUTO)
        except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read {self.config_file} as a run's settings") from error
        return values

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def metrics(self) -> dict[str, Any]:
        return _read_json(self.metrics_file)

    def status(self) -> dict[str, Any]:
        return _read_json(self.status_file)

    def update_status(self, **changes: Any) -> None:
        write_json(self.status_file, self.status() | changes)

    def state(self) -> str:
        """Returns finished, running, interrupted or failed; in a sweep also waiting, paused or pruned.

        A run that was killed could not say so, but it lost its lock.
        """
        state = self.status().get("state", "interrupted")
        is_dead = state == "running" and not (is_locked(self._lock_file) or is_locked(self.sweep_lock))
        return "interrupted" if is_dead else state


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


@dataclass(frozen=True)
class Job:
    """All that a process needs to start or resume one run."""

    path: str
    values: dict[str, Any]  # the settings, not yet checked
    overrides: list[str]  # those that reproduce it
    resuming: bool = False
    shared_folder: str | None = None  # for the work that it shares with the other jobs of its sweep
    pause_at: float | None = None  # a share of its length
    rereads: bool = False  # whether a resumed run was told of another place for its corpus, and must check it
    member: int = 1  # any other than the first trains on what that one has left in the shared folder

    @cached_property
    def config(self) -> Config:
        return parse(Config, self.values)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.path))

    def record(self, **status: Any) -> None:
        """Updates status.json, with what reproduces the job. It writes the settings too, if the run has not yet."""
        if not self.folder.config_file.exists():
            self.folder.write_config(self.values)
        plugins = os.environ.get("NMT_PLUGINS")
        if not (self.resuming and self.folder.status()):  # a run keeps the defaults of the release that it began under
            status["release"] = version("nmt")
        self.folder.update_status(overrides=self.overrides, plugins=plugins, **status)

    def environment(self) -> dict[str, str]:
        """Returns the environment for `COMMAND`, which finds this same copy of the package, whichever is installed."""
        paths = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
        return {**os.environ, _VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join(paths)}

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**json.loads(os.environ[_VARIABLE]))


def say(folder: RunFolder, message: str) -> None:
    """Logs a line about one job of a sweep."""
    log.info(f"[{folder.path.name.rpartition('-')[0]}] {message}")


def reproducing(overrides: list[str]) -> list[str]:
    """Returns those of the overrides that decide a run's result."""
    kept = (override for override in overrides if not override.lstrip("+").startswith(_NOT_SETTINGS))
    return [override.lstrip("+") if override_key(override).startswith(OPEN_GROUPS) else override for override in kept]


def is_first_rank() -> bool:
    """Whether Lightning, torchrun or srun has numbered this process 0."""
    others = () if "TORCHELASTIC_RUN_ID" in os.environ else ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", *others))


def started_with_others() -> bool:
    """Whether torchrun or srun has started this command several times."""
    return any(os.environ.get(name, "1") != "1" for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))
