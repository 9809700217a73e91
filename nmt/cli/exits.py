"""How the commands end."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nmt.errors import InputError, Stopped
from nmt.runs.formatting import printable


@contextmanager
def one_line_errors() -> Iterator[None]:
    """What the user can put right gets a line and exit status 1. Only our own bugs get a traceback."""
    try:
        yield
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)  # 128 + SIGPIPE, which Windows lacks
    except (InputError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")
    except Stopped as stopped:
        sys.exit(stopped.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def stop_on_signals() -> None:
    def stop(number: int, _: object) -> None:
        raise Stopped(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
