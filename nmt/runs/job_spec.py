"""One training run, described so that another process can carry it out."""

import json
import os
import sys
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from nmt.config.parsing import parse
from nmt.config.schema import OPEN_GROUPS, Config
from nmt.config.typed import override_key
from nmt.runs.folder import RunFolder

_VARIABLE = "NMT_JOB"  # the environment reaches the ranks that Lightning starts, too
COMMAND = [sys.executable, "-P", "-m", "nmt.cli.run_job"]
_NOT_SETTINGS = ("hydra.", "hydra/", "jobs.", "sweep=", "cluster=", "resume=")


@dataclass(frozen=True)
class Job:
    path: str
    values: dict[str, Any]  # the settings, not yet checked
    overrides: list[str]  # those that reproduce it
    resuming: bool = False
    swept: dict[str, str] = field(default_factory=dict)  # what tells it from the other jobs of its sweep

    @cached_property
    def config(self) -> Config:
        return parse(Config, self.values)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.path))

    def record(self, **status: Any) -> None:
        """For the sweep, which lists a job even if it never got as far as writing its own folder."""
        if not self.folder.config_file.exists():
            self.folder.write_config(self.values)
        self.folder.update_status(overrides=self.overrides, **status)

    def environment(self) -> dict[str, str]:
        """For `COMMAND`. It finds this same copy of the package, whichever one is installed."""
        paths = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
        return {**os.environ, _VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join(paths)}

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**json.loads(os.environ[_VARIABLE]))


def reproducing(overrides: list[str]) -> list[str]:
    kept = (override for override in overrides if not override.lstrip("+").startswith(_NOT_SETTINGS))
    return [one.lstrip("+") if override_key(one).startswith(OPEN_GROUPS) else one for one in kept]


def is_first_rank() -> bool:
    """As Lightning, torchrun or srun numbered this process."""
    others = () if "TORCHELASTIC_RUN_ID" in os.environ else ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", *others))


def started_with_others() -> bool:
    """Whether torchrun or srun has started this command several times."""
    return any(os.environ.get(name, "1") != "1" for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))
