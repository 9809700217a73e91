"""The commands, and the flags that several of them have."""

from argparse import ArgumentParser


def add_resources(parser: ArgumentParser) -> None:
    for flag, meaning in (("--glossary", "terms to use"), ("--memory", "sentences that are translated already")):
        parser.add_argument(
            flag, action="append", default=[], metavar="FILE", help=f"pairs of {meaning}; may be repeated"
        )
