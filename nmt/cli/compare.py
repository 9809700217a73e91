"""nmt-compare"""

import argparse
from pathlib import Path

from nmt.experiments.comparison import TABLE_SCORES, Comparison
from nmt.experiments.leaderboard import Leaderboard
from nmt.messages import InputError, log_to_terminal, one_line_errors


def main() -> None:
    parser = argparse.ArgumentParser(prog="nmt-compare", description="Rank runs and evaluations, and write a table.")
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR")
    add("--baseline", action="append", default=[], metavar="KEY=VALUE", help="the arm to test the others against")
    add("--scores", default=",".join(TABLE_SCORES), help="the table's, from bleu, chrf, chrfpp and bleu_cased, say")
    add("--output", type=Path, metavar="DIR", help="for the files (default: the first DIR)")
    arguments = parser.parse_intermixed_args()
    with one_line_errors():
        log_to_terminal()
        for folder in arguments.folders:
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder")
        board = Leaderboard(arguments.folders)
        if not (board.entries or board.evaluations):
            raise InputError(
                "; ".join([f"There are no runs under {', '.join(map(str, arguments.folders))}", *board.warnings()])
            )
        comparison = Comparison(board, arguments.baseline, arguments.scores.split(","))
        comparison.write_all(arguments.output or arguments.folders[0])
