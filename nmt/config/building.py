"""Building the objects that settings name by `_target_`, through Hydra.

Only what the user has just typed is ever built. A stored run or checkpoint never causes an import.
"""

import inspect
import os
import sys
from collections.abc import Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from nmt.config.targets import TARGET, describe
from nmt.messages import InputError


def build(key: str, settings: Any, *arguments: Any, **options: Any) -> Any:
    """Calls the `_target_` with these arguments and its own settings, through Hydra, which takes the `options`."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # so that mine.Class finds mine.py; last, so that it hides no installed package
    try:
        return instantiate(settings, *arguments, _convert_="all", **options)
    except InstantiationException as error:
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, InputError):
            cause = cause.__cause__
        if isinstance(cause, InputError):
            raise cause from None
        raise InputError(f"{key}: {describe(cause)}", key=key) from error


def find_target(key: str, settings: Mapping[str, Any]) -> Any:
    """Imports the class or function that `_target_` names."""
    return build(key, {TARGET: settings[TARGET]}, _partial_=True).func


def build_named(group: str, settings: Mapping[str, Any], kind: type, description: str) -> dict[str, Any]:
    """Builds each object of a group such as `callbacks`, and checks that it is of this `kind`."""
    built = {name: build(f"{group}.{name}", value) for name, value in settings.items() if value}
    for name, value in built.items():
        if not isinstance(value, kind):
            raise InputError(f"{group}.{name}.{TARGET} must name {description}", key=f"{group}.{name}")
    return built


def build_subclass(key: str, settings: Mapping[str, Any], base: type, *arguments: Any) -> Any:
    """Builds the user's subclass of `base` if the settings name one, and otherwise `base` itself."""
    if not settings:
        return base(*arguments)
    kind = find_target(key, settings)
    if not (inspect.isclass(kind) and issubclass(kind, base)):
        raise InputError(f"{key}.{TARGET} must name a subclass of nmt.training.{base.__name__}", key=key)
    return build(key, settings, *arguments)


def build_function(key: str, settings: Mapping[str, Any]) -> Any:
    """Returns the function that `_target_` names, with its arguments bound; or an object of the class that it names."""
    function = build(key, settings, _partial_=not inspect.isclass(find_target(key, settings)))
    if not callable(function):
        raise InputError(f"{key}.{TARGET} must name a function, or a class whose objects can be called", key=key)
    return function
