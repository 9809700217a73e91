"""The commands, and the flags that several of them have."""

import os
from argparse import ArgumentParser

# OpenMP's idle threads spin for long, and so hold up the busy one whenever another program wants a core. It reads this
# as torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def add_resources(parser: ArgumentParser) -> None:
    for flag, meaning in (("--glossary", "terms to use"), ("--memory", "sentences that are translated already")):
        parser.add_argument(
            flag, action="append", default=[], metavar="FILE", help=f"pairs of {meaning}; may be repeated"
        )
