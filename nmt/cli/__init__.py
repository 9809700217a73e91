"""The commands, and the flags that several of them have."""

import os
from argparse import Action, ArgumentParser, Namespace
from typing import Any

# OpenMP's idle threads spin for long, and so hold up the busy one whenever another program wants a core. It reads this
# as torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")


class _InOrder(Action):
    """Keeps several flags in one list, as they were typed."""

    def __call__(self, parser: ArgumentParser, given: Namespace, value: Any, flag: str | None = None) -> None:
        given.resources = [*given.resources, (self.option_strings[0].lstrip("-"), value)]


def add_resources(parser: ArgumentParser, encoded: str = "a glossary or a memory") -> None:
    for flag, metavar, meaning in (
        ("--glossary", "FILE", "pairs of terms to use; may be repeated"),
        ("--memory", "FILE", "pairs of sentences that are translated already, or a review sheet; may be repeated"),
        ("--columns", "SOURCE,TARGET", "the two columns of the file named just before, by headers or letters"),
    ):
        parser.add_argument(flag, action=_InOrder, dest="resources", default=[], metavar=metavar, help=meaning)
    parser.add_argument("--encoding", default="utf-8", help=f"the encoding of {encoded}, if not UTF-8: cp1252, say")


def resource_files(arguments: Namespace) -> dict[str, list[Any]]:
    """Returns the files of the glossary and of the memory. A --columns before all of them is for each."""
    from nmt.documents.resources import PairsFile  # after the arguments, so that --help need not wait
    from nmt.messages import InputError

    files: dict[str, list[PairsFile]] = {"glossary": [], "memory": []}
    latest, for_each = None, None
    for flag, value in arguments.resources:
        if flag != "columns":
            (latest := files[flag]).append(PairsFile(value, for_each, arguments.encoding))
            continue
        columns = [int(name) if name.isdecimal() else name for name in map(str.strip, value.strip("[]").split(","))]
        if latest:
            latest[-1] = latest[-1]._replace(columns=columns)
        else:
            for_each = columns
    if for_each and not latest:
        raise InputError("--columns names the columns of a --glossary or a --memory, and there is none")
    return files
