"""nmt-compare"""

import argparse
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from nmt.config.targets import TARGET, check_targets
from nmt.evaluation.scores import Scorer, own_scorers
from nmt.experiments.comparison import TABLE_SCORES, Comparison
from nmt.experiments.leaderboard import Leaderboard
from nmt.messages import InputError, log_to_terminal, one_line_errors


def main() -> None:
    parser = argparse.ArgumentParser(prog="nmt-compare", description="Rank runs and evaluations, and write a table.")
    add = parser.add_argument
    add(
        "folders",
        nargs="+",
        metavar="DIR",
        help="runs, sweeps or evaluations; also metrics.NAME._target_=... and its arguments",
    )
    add("--baseline", action="append", default=[], metavar="KEY=VALUE", help="the arm to test the others against")
    add(
        "--scores",
        default=",".join(TABLE_SCORES),
        help="the table's: bleu, chrf, chrfpp, ter, bleu_cased, a metric's NAME or module.function",
    )
    add("--output", type=Path, metavar="DIR", help="for the files (default: the first DIR)")
    arguments = parser.parse_intermixed_args()
    with one_line_errors():
        log_to_terminal()
        settings = [x for x in arguments.folders if x.lstrip("+").startswith("metrics.") and "=" in x]
        folders = [Path(x) for x in arguments.folders if x not in settings] or [Path()]
        for folder in folders:
            if not folder.is_dir():
                raise InputError(f"{folder} is not a folder")
        board = Leaderboard(folders)
        if not (board.entries or board.evaluations):
            raise InputError("; ".join([f"There are no runs under {', '.join(map(str, folders))}", *board.warnings()]))
        comparison = Comparison(board, arguments.baseline, *_scores(arguments.scores, settings))
        comparison.write_all(arguments.output or folders[0])


def _scores(listed: str, settings: list[str]) -> tuple[list[str], dict[str, Scorer]]:
    """Returns the names of the table's scores, and the user's own scorers among them."""
    metrics: Any = OmegaConf.to_container(
        OmegaConf.from_dotlist([x.lstrip("+").removeprefix("metrics.") for x in settings])
    )
    names = []
    for score in map(str.strip, listed.split(",")):
        name, _, target = score.rpartition("=")
        names.append(name or target.rpartition(".")[2])
        if "." in target:
            metrics[names[-1]] = {TARGET: target} | metrics.get(names[-1], {})
    check_targets({"metrics": metrics})
    return list(dict.fromkeys([*names, *metrics])), own_scorers(metrics)
