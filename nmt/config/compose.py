"""From the command line, through Hydra and conf/, to a draft of the settings."""

import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nmt.config.choices import CONF_DIR, as_typed, typed_keys, with_users_choices
from nmt.config.overrides import (
    BUILT_IN_SETTINGS,
    drop_conflicting_defaults,
    drop_foreign_defaults,
    ignored_settings,
    override_key,
    report_ignored,
)
from nmt.config.parsing import assign, flatten, is_hub_name, parse, unknown_key
from nmt.config.resolve import with_open_keys_listed
from nmt.config.schema import DATA_FILE_KEY, OPEN_GROUPS, Config
from nmt.messages import InputError, one_line_errors

_PATH_KEY = re.compile(
    rf"{DATA_FILE_KEY.pattern}|data\.export|model\.(source|target)_vectors|tokenizer\.model"
    r"|resume|init_from|teacher|checkpoint|baseline|hypotheses|hydra\.(run|sweep)\.dir"
)

# Two runs may start within one second.
UNIQUE = secrets.token_hex(2)
OmegaConf.register_new_resolver("nmt_unique", lambda: UNIQUE, replace=True)
OmegaConf.register_new_resolver("nmt_twice", lambda size: 2 * size if isinstance(size, int) else size, replace=True)


def load_config(*overrides: str) -> Config:
    """Returns the checked training settings, with overrides as on the command line: `load_config("model=luong")`.

    Under `experiment=auto` some still say `auto`. The data module's `config` has the values that the corpus decides.
    """
    values = load_values([forgiving(override) for override in overrides])
    config = parse(Config, values)
    report_ignored(ignored_settings(values, typed_keys(overrides)))
    return config


def load_values(overrides: list[str]) -> dict[str, Any]:
    """Composes the training settings, and returns them unchecked."""
    with explained("train"):
        return _compose("train", overrides)


def plain(config: DictConfig, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Returns the settings as plain data, with paths made absolute so that they hold from any folder."""
    values = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    for key, value in flatten(values).items():
        if key in ("teacher", "checkpoint", "baseline") and isinstance(value, str) and is_hub_name(value):
            continue
        if _PATH_KEY.fullmatch(key) or key == "model.name" and isinstance(value, str) and _exists(value):
            assign(values, key, _absolute(value))
    if not all(isinstance(values.get(group), dict) for group in ("data", "trainer", "tokenizer", "search")):
        return values  # they are an evaluation's, or are about to be refused
    on_the_command_line, everywhere = list(map(override_key, overrides)), typed_keys(overrides, with_runs=True)
    drop_conflicting_defaults(values, everywhere)
    drop_conflicting_defaults(values, on_the_command_line)  # which wins over an experiment file
    drop_foreign_defaults(values, everywhere)
    return with_open_keys_listed(values)


def forgiving(override: str) -> str:
    """Rewrites an override, so that open groups' keys need no `+`, and paths no inner quotes."""
    key, equals, value = override.partition("=")
    name = key.lstrip("+")
    if name in ("model", "experiment") and equals:
        return f"{key}={with_users_choices(name, value)}"
    group, _, setting = name.partition(".")
    if equals and name.startswith(OPEN_GROUPS) and setting not in BUILT_IN_SETTINGS.get(group, ()):
        key, override = f"++{name}", f"++{name}={value}"
    reading_key = re.sub(r"^data\.extra\.[^.]+", "data", name)
    if reading_key == "data.delimiter" and len(value) in (1, 3) and value[0] not in "'\"":
        return f"{key}={_quoted(value)}"
    if reading_key == "data.columns" and re.fullmatch(r"\[[^][\"']*\]", value):  # names may have accents and spaces
        columns = [column.strip() for column in value[1:-1].split(",")]
        return (
            f"{key}=[{','.join(column if re.fullmatch('-?[0-9]*', column) else _quoted(column) for column in columns)}]"
        )
    if name.endswith("_lang") or name == "to":  # Hydra would read Min Nan's code as a number
        return key + equals + ",".join(_quoted(code) if code in ("nan", "inf") else code for code in value.split(","))
    if not (_PATH_KEY.fullmatch(name) or name == "model.name") or value in ("", "null"):
        return override
    if key.startswith("hydra.") and value.startswith("~"):  # Hydra makes this folder before we could expand it
        value = os.path.expanduser(value)
        override = f"{key}={value}"
    if re.fullmatch(r"[\w.-]*/[\w./-]*|[a-z][\w-]*\.[\w.]+", value, re.ASCII):  # Hydra reads these as they are
        return override
    if _exists(value) or value.isdigit():
        return f"{key}={_quoted(value)}"
    is_list = value.startswith("[") and value.endswith("]")
    if paths := _existing_paths(value[1:-1] if is_list else value):
        listed = ",".join(map(_quoted, paths))
        return f"{key}=[{listed}]" if is_list else f"{key}={listed}"
    try:
        OverridesParser.create().parse_overrides([override])
    except OverrideParseException:
        if is_list:
            return f"{key}=[{','.join(_quoted(item.strip()) for item in value[1:-1].split(','))}]"
        return f"{key}={_quoted(value)}"
    return override


@contextmanager
def explained(config_name: str) -> Iterator[None]:
    """Turns Hydra's complaints into one line."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error, config_name) from error


def _explain(error: Exception, config_name: str) -> InputError:
    """Rewords one of Hydra's errors. Most of them carry their facts in their message alone."""
    message = str(error).strip() or str(error.__cause__)
    if match := re.match(r"Could not override '(.+?)'", message):
        return unknown_key(match[1], flatten(_compose(config_name, [])))
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        options = ", ".join(option for option in error.options if not option.startswith("_"))
        return InputError(f"{group} must be one of {options}, not {name!r}", key=group)
    if match := re.match(r"Ambiguous value for argument '(.+)'", message):
        remedy = "put -m first to sweep them, or write a list as [a,b]"
        return InputError(f"{match[1]} has several values", remedy=remedy)
    if isinstance(error, OverrideParseException):
        remedy = "write key=value, with 'key=\"value\"' for unusual text"
        return InputError(f"Cannot read {error.override!r}", remedy=remedy)
    return InputError(message.splitlines()[0])


def _compose(config_name: str, overrides: list[str]) -> dict[str, Any]:
    shared = GlobalHydra.instance()
    callers, shared.hydra = shared.hydra, None  # the caller may be a Hydra app itself
    try:
        with hydra.initialize_config_dir(CONF_DIR, version_base="1.3"):
            return plain(hydra.compose(config_name, overrides), overrides)
    finally:
        GlobalHydra.instance().hydra = callers


def as_overrides(key: str, value: Any) -> list[str]:
    """Returns what to type to give a setting, or a whole group of them, this value."""
    if isinstance(value, dict) and value:
        return [override for name, part in value.items() for override in as_overrides(f"{key}.{name}", part)]
    return [f"{key}={_as_typed_value(value)}"]


def _as_typed_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_as_typed_value(part)}" for name, part in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed_value, value))}]"
    if isinstance(value, str):
        is_a_plain_word = re.fullmatch(r"(?!(?i:true|false|null|nan|inf)$)[A-Za-z_/][\w./-]*", value, re.ASCII)
        return value if is_a_plain_word else _quoted(value)
    return json.dumps(value)


def _quoted(text: str) -> str:
    return QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()


def _existing_paths(text: str) -> list[str]:
    """Returns the paths that `text` lists, if they all exist. A sweep's folders have commas in their own names."""
    paths, pending = [], ""
    for piece in text.split(","):
        pending = f"{pending},{piece}" if pending else piece.strip()
        if _exists(pending):
            paths.append(pending)
            pending = ""
    return [] if pending else paths


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _absolute(location: Any) -> Any:
    if isinstance(location, list):
        return [_absolute(item) for item in location]
    if isinstance(location, str) and location and "://" not in location:
        return str(Path(os.path.expanduser(location)).absolute())
    return location


def run_app(config_name: str, task: Callable[[DictConfig], Any]) -> None:
    """Runs `task` as a Hydra app, with one-line errors."""
    arguments = [forgiving(argument) for argument in sys.argv[1:]]
    sys.argv[1:] = sorted(arguments, key=lambda argument: "=" in argument and argument[0] != "-")  # flags come first
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors instead of printing them

    def guarded(settings: DictConfig) -> Any:
        with one_line_errors(), explained(config_name):  # here too, or Hydra would add lines of its own
            return task(settings)

    with explained(config_name):
        hydra.main(CONF_DIR, config_name, version_base="1.3")(guarded)()


def is_sweep() -> bool:
    return HydraConfig.get().mode == RunMode.MULTIRUN


def typed_overrides() -> list[str]:
    """Returns the overrides of the present job, with any --config-dir first, so that they make a whole command."""
    sources = HydraConfig.get().runtime.config_sources
    folders = [f"--config-dir={source.path}" for source in sources if source.provider == "command-line"]
    return folders + [as_typed(override) for override in HydraConfig.get().overrides.task]


def output_folder() -> Path:
    """Returns the folder that Hydra has made, and removes it until there is something to put in it."""
    path = Path(HydraConfig.get().runtime.output_dir)
    if path != Path.cwd():
        with suppress(OSError):
            path.rmdir()
    return path
