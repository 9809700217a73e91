"""The Hydra launcher of nmt-train. Hydra's sweeper lists the jobs, and the `Supervisor` runs them."""

import logging
import os
import secrets
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn, run_job, setup_globals
from hydra.experimental.callback import Callback
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from nmt.config.choices import as_typed
from nmt.experiments.executors import Cluster
from nmt.experiments.runs import Job
from nmt.experiments.supervisor import Supervisor
from nmt.messages import InputError, command, one_line_errors, short_path

log = logging.getLogger(__name__)

_TARGET = "hydra_plugins.nmt_launcher.SweepLauncher"
_CLUSTERS = {"submitit_slurm": "slurm", "submitit_local": "local"}  # by Hydra's choice of hydra/launcher


class SweepLauncher(Launcher, Callback):
    """Runs each batch of jobs that the sweeper lists. The task function only turns a job's config into a `Request`."""

    def __init__(self, **cluster_settings: Any) -> None:
        """Hydra passes the settings under hydra.launcher, which `setup` reads."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        if os.name != "posix":
            raise InputError("A sweep needs Linux or macOS", remedy="on Windows, run it in WSL")
        if config.hydra.sweeper.get("storage") and not version("sqlalchemy").startswith("1."):
            raise InputError(
                "hydra.sweeper.storage crashes this Optuna, and is not needed",
                key="hydra.sweeper.storage",
                remedy="a search resumes when it is run again with the same hydra.sweep.dir",
            )
        self._context, self._task, self._config = hydra_context, task_function, config
        swept, folder = _swept_keys(config), Path(config.hydra.sweep.dir).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        is_search = "BasicSweeper" not in config.hydra.sweeper._target_
        self._supervisor = Supervisor(folder, swept, _cluster(config, folder), is_search, _command(folder))
        hydra_context.callbacks.callbacks.append(self)  # a launcher is not otherwise told that the sweep is over
        log.info(f"Sweeping into {short_path(folder)}; to finish it later, add hydra.sweep.dir={short_path(folder)}")

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        setup_globals()
        configs = [self._compose(overrides, number) for number, overrides in enumerate(job_overrides, initial_job_idx)]
        returns = list(map(self._call_task, configs))
        jobs = self._supervisor.plan([returned.return_value for returned in returns])
        jobs = list(map(self._in_its_folder, configs, jobs))
        self._supervisor.run(jobs)
        for returned, job in zip(returns, jobs, strict=True):
            returned.return_value, returned.working_dir = self._supervisor.score_of(job), job.path
        return returns

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        with one_line_errors():  # of a callback's exception, Hydra would only warn
            self._supervisor.finish()

    def _compose(self, overrides: Sequence[str], number: int) -> DictConfig:
        config = self._context.config_loader.load_sweep_config(self._config, list(overrides))
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = number
        return config

    def _call_task(self, config: DictConfig) -> JobReturn:
        return run_job(self._task, config, "hydra.sweep.dir", "hydra.sweep.subdir", self._context)

    def _in_its_folder(self, config: DictConfig, job: Job) -> Job:
        """Resolves the settings again if they ask Hydra for the job's folder, which is named after them."""
        settings = {key: value for key, value in config.items_ex(resolve=False) if key != "hydra"}
        if not any(name in str(settings) for name in ("runtime.output_dir", "sweep.subdir")):
            return job
        with read_write(config.hydra):
            config.hydra.sweep.subdir = job.folder.path.name
        request = self._call_task(config).return_value
        return replace(job, values=request.values, overrides=request.overrides)


class RefuseOtherLaunchers(Callback):
    """Ends a sweep under any other launcher before it starts, since only ours trains its jobs."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        choice = config.hydra.runtime.choices["hydra/launcher"]
        is_ours = config.hydra.launcher._target_ == _TARGET
        with one_line_errors():
            if not is_ours or choice not in ("nmt", *_CLUSTERS):
                raise InputError(
                    f"hydra/launcher={choice} cannot share GPUs or resume jobs, so nmt has its own",
                    key="hydra/launcher",
                    remedy="leave it out, and set jobs.per_gpu, jobs.cores or cluster=slurm",
                )


def _typed(overrides: Any) -> list[str]:
    """Returns a list of Hydra's overrides as they were typed, with their interpolations unresolved."""
    listed: Any = OmegaConf.to_container(overrides, resolve=False)
    return listed


def _command(folder: Path) -> str:
    """Returns the command that carries this sweep on."""
    typed = (as_typed(x) for x in sys.argv[1:] if not x.lstrip("+").startswith("hydra.sweep.dir="))
    plugins = f"NMT_PLUGINS={shlex.quote(os.environ['NMT_PLUGINS'])} " if os.environ.get("NMT_PLUGINS") else ""
    return plugins + command("nmt-train", *typed, f"hydra.sweep.dir={short_path(folder)}")


def _swept_keys(config: DictConfig) -> list[str]:
    """Returns the keys that have several values, on the command line or in a ready sweep."""
    ready = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    overrides = OverridesParser.create().parse_overrides(ready + _typed(config.hydra.overrides.task))
    latest = {override.key_or_group: override for override in overrides}
    swept = [key for key, override in latest.items() if override.is_sweep_override()]
    if "prune" in swept:
        raise InputError("prune is for the whole sweep, and takes one value", key="prune")
    return swept


def _cluster(config: DictConfig, folder: Path) -> Cluster | None:
    if not (kind := _CLUSTERS.get(config.hydra.runtime.choices["hydra/launcher"])):
        return None
    settings: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    del settings["_target_"]
    requeues_typed = any("max_num_timeout" in override for override in _typed(config.hydra.overrides.hydra))
    return Cluster(kind, settings, folder / f".sweep-{secrets.token_hex(4)}", requeues_typed)
