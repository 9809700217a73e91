"""The ways a command ends early without a traceback."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something the user can put right. The message is one line that names the cause."""


class Stopped(BaseException):
    """A signal ended the work. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}")
        self.exit_code = 128 + signal_number


@contextmanager
def extra(name: str, purpose: str) -> Iterator[None]:
    """Around the import of a library that only one of the package's extras installs."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs an extra: in nmt's folder, pip install -e '.[{name}]'; "
            f"or, with the address that you installed from, pip install 'nmt[{name}] @ URL'"
        ) from error


def non_finite(what: str, step: int) -> InputError:
    return InputError(
        f"Stopped at step {step:,} on a non-finite {what}; earlier checkpoints are kept. Try a lower optimizer.lr"
    )
