"""A run's folder, and the job that starts or resumes the run in it."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from nmt.config.overrides import LIMITS, limits_to_lift, override_key
from nmt.config.parsing import assign, flatten, parse
from nmt.config.schema import DATA_FILE_KEY, OPEN_GROUPS, Config, as_list, names_code, upgrade
from nmt.corpus.files import file_holding
from nmt.corpus.pairs import CorpusChanged
from nmt.messages import InputError
from nmt.storage import checksum, write_json, write_text

log = logging.getLogger(__name__)

OUTDATED = "outdated"  # in a sweep's folder: the jobs whose corpus or plug-in has changed since they ran

_VARIABLE = "NMT_JOB"  # the environment reaches the ranks that Lightning starts, too
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast
COMMAND = [sys.executable, "-P", "-m", "nmt.cli.train"]
_NOT_SETTINGS = ("hydra.", "hydra/", "jobs.", "sweep=", "cluster=", "resume=", "prune=")

# How long and where a run trains, and where its corpus now lies. Anything else would make it another experiment.
_MAY_CHANGE = re.compile(
    r"(trainer|speed|early_stopping)\..+|test|save_every_minutes|review_pairs|data\.(path|train|val|test|encoding)"
)
# A run's folder may come from anyone. What imports code, or writes outside the folder, counts only when typed.
CODE_GROUPS = ("callbacks", "loggers")
_ONLY_IF_TYPED = (*CODE_GROUPS, "data.export")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best = path / "checkpoints" / "best.ckpt"
        self.last = path / "checkpoints" / "last.ckpt"
        self.config_file = path / "config.yaml"
        self.status_file = path / "status.json"
        self.metrics_file = path / "metrics.json"
        self.log_file = path / "train.log"
        self.validation = path / "validation"
        self.back_translation = path / "back-translation"
        self.distillation = path / "distillation"
        self._lock_file = path / ".lock"

    @property
    def first_stage(self) -> "RunFolder":
        """Of the model that back-translates."""
        return RunFolder(self.back_translation / "model")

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
                raise InputError(f"{self.path} already holds a run: choose another hydra.run.dir, or use resume=")
            for partial in self.path.glob("*/.*.partial"):  # left by a kill in the middle of a save
                partial.unlink()
            yield
        finally:
            lock.release()

    def config(self) -> dict[str, Any]:
        try:
            return upgrade(dict(yaml.load(self.config_file.read_text(encoding="utf-8"), _YAML_LOADER)))
        except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
            raise InputError(f"{self.path} is not a run's folder: cannot read its config.yaml") from error

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def metrics(self) -> dict[str, Any]:
        return _read_json(self.metrics_file)

    def status(self) -> dict[str, Any]:
        return _read_json(self.status_file)

    def update_status(self, **changes: Any) -> None:
        write_json(self.status_file, self.status() | changes)

    def state(self) -> str:
        """finished, running, interrupted or failed; in a sweep also waiting, paused or pruned.

        A run that was killed could not say so, but it lost its lock.
        """
        state = self.status().get("state", "interrupted")
        return "interrupted" if state == "running" and not self._is_locked() else state

    def _is_locked(self) -> bool:
        try:
            with FileLock(self._lock_file, timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a folder that we may only read
            return False


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


@dataclass(frozen=True)
class Job:
    path: str
    values: dict[str, Any]  # the settings, not yet checked
    overrides: list[str]  # those that reproduce it
    resuming: bool = False
    shared_folder: str | None = None  # for the work that it shares with the other jobs of its sweep
    pause_at: float | None = None  # a share of its length

    @cached_property
    def config(self) -> Config:
        return parse(Config, self.values)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.path))

    def record(self, **status: Any) -> None:
        """With what reproduces it. A sweep lists a job even if it never got as far as writing its own settings."""
        if not self.folder.config_file.exists():
            self.folder.write_config(self.values)
        plugins = os.environ.get("NMT_PLUGINS")
        if not self.folder.last.exists():  # a run keeps the defaults of the release that it began under
            status["release"] = version("nmt")
        self.folder.update_status(overrides=self.overrides, plugins=plugins, **status)

    def environment(self) -> dict[str, str]:
        """For `COMMAND`. It finds this same copy of the package, whichever one is installed."""
        paths = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
        return {**os.environ, _VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join(paths)}

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**json.loads(os.environ[_VARIABLE]))


def say(folder: RunFolder, message: str) -> None:
    """About one job of a sweep."""
    log.info(f"[{folder.path.name.rpartition('-')[0]}] {message}")


def reproducing(overrides: list[str]) -> list[str]:
    kept = (override for override in overrides if not override.lstrip("+").startswith(_NOT_SETTINGS))
    return [override.lstrip("+") if override_key(override).startswith(OPEN_GROUPS) else override for override in kept]


def is_first_rank() -> bool:
    """As Lightning, torchrun or srun numbered this process."""
    others = () if "TORCHELASTIC_RUN_ID" in os.environ else ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", *others))


def started_with_others() -> bool:
    """Whether torchrun or srun has started this command several times."""
    return any(os.environ.get(name, "1") != "1" for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))


def resumed_job(typed: dict[str, Any], overrides: list[str]) -> Job:
    """`typed` is the config that `overrides` compose; only the keys that they name count."""
    if not isinstance(typed["resume"], str):
        raise InputError(f"resume must be a path or null, not {typed['resume']!r}")
    path = Path(typed["resume"])
    folder = RunFolder(path.parents[1] if path.suffix == ".ckpt" else path)
    values, earlier = folder.config(), reproducing(folder.status().get("overrides", []))
    if not all(isinstance(values.get(group), dict) for group in ("data", "trainer", *CODE_GROUPS)):
        raise InputError(f"{folder.config_file} does not hold the settings of a training run")
    new, old = flatten(typed), flatten(values)
    for group in CODE_GROUPS:
        for name in values[group].keys() - (typed[group] or {}):
            log.warning(f"Going on without {group}.{name}: stored settings never import code, so give them again")
        values[group] = typed[group]
    for name in [name for name, value in values["trainer"].items() if names_code(value)]:
        del values["trainer"][name]
        earlier = [override for override in earlier if override_key(override).split(".")[:2] != ["trainer", name]]
        if name not in typed["trainer"]:
            log.warning(f"Going on without trainer.{name}: stored settings never import code, so give them again")
    values["data"]["export"] = typed["data"]["export"]
    changes = {}
    for override in reproducing(overrides):
        key = override_key(override)
        if key in new and (_MAY_CHANGE.fullmatch(key) or (old.get(key) and DATA_FILE_KEY.fullmatch(key))):
            assign(values, key, new[key])
            values["auto"] = [open_key for open_key in values["auto"] if open_key != key]
        elif not key.startswith(_ONLY_IF_TYPED):
            if override not in earlier and (key not in new or new[key] != old.get(key)):
                raise InputError(
                    f"{key} cannot change when a run is resumed; init_from= starts a new run from its weights"
                )
            continue
        changes[key] = override
    kept = {key: override for override in earlier if not (key := override_key(override)).startswith(_ONLY_IF_TYPED)}
    for key in limits_to_lift(values, changes):  # the run trains on to its new limit
        assign(values, key, LIMITS[key])
        values["auto"] = [open_key for open_key in values["auto"] if open_key != key]
        kept.pop(key, None)
    return Job(str(folder.path), values, list((kept | changes).values()), resuming=True)


def input_checksums(config: Config, plugin_files: Iterable[Path]) -> dict[str, str]:
    locations = [*config.data.locations(), *as_list(config.model.source_vectors), *as_list(config.model.target_vectors)]
    for parent in map(Path, [*as_list(config.init_from), *as_list(config.teacher)]):
        locations.append(str(RunFolder(parent).best if parent.is_dir() else parent))
    return checksums_of([*map(str, plugin_files), *locations])


def checksums_of(locations: Iterable[str]) -> dict[str, str]:
    """An address is downloaded once, and so stays as it is."""
    return {str(path): checksum([path]) for path in dict.fromkeys(map(file_holding, locations)) if path}


def changed_input(folder: RunFolder) -> str | None:
    """The name of one that has changed. One that is gone has not: what was trained on it still stands."""
    status = folder.status()
    if "inputs" in status:
        present = (name for name in status["inputs"] if Path(name).is_file())
        return next((name for name in present if checksum([Path(name)]) != status["inputs"][name]), None)
    if "split" not in status:
        return None
    from nmt.corpus.splits import load_splits  # only now, to keep the start quick

    try:  # releases before checkpoint format 3 noted only their splits
        load_splits(parse(Config, folder.config()).data, status["split"])
    except InputError as error:
        return "the corpus" if isinstance(error, CorpusChanged) else None
    return None
