"""Stopping the hopeless arms of a sweep early.

All jobs pause at the same shares of their length, the rungs. Optuna's pruner then judges each arm by its seeds' mean,
against all the arms that have come that far. So a decision depends neither on the order of the jobs nor on the number
of devices. It stands in the jobs' status.json.
"""

import statistics
from bisect import bisect_left
from typing import Any

from nmt.evaluation.scores import merit
from nmt.experiments.leaderboard import Entry, Leaderboard
from nmt.messages import extra

RUNGS = {"halving": (0.15, 0.45), "median": (0.25, 0.5)}


def import_optuna() -> Any:
    with extra("optuna", "Pruning"):
        import optuna
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def judge(board: Leaderboard, method: str, rung: float) -> list[Entry]:
    """Decides on the jobs that have paused at this rung, and gives those that it has pruned."""
    arms = board.grouped([entry for entry in board.entries if str(rung) in entry.rungs])
    scores = [
        statistics.mean(merit(board.ranked_by, entry.rungs[str(rung)][board.ranked_by]) for entry in arm)
        for arm in arms
    ]
    least = _least_to_pass(scores, method)
    pruned = []
    for arm, score in zip(arms, scores, strict=True):
        passes = score >= least or any(entry.status.get("passed", 0) >= rung for entry in arm)
        if any(entry.state == "pruned" and entry.status.get("pruned_at", 0) <= rung for entry in arm):
            passes = False
        for entry in arm:
            if entry.state != "paused" or entry.status.get("passed", 0) >= rung:
                continue
            if passes:
                entry.folder.update_status(passed=rung)
            else:
                entry.folder.update_status(state="pruned", pruned_at=rung)
                pruned.append(entry)
    return pruned


def _least_to_pass(scores: list[float], method: str) -> float:
    optuna, rising = import_optuna(), sorted(scores)

    def passes(place: int) -> bool:
        """A pruner knows only the trials that came earlier, so this one comes last."""
        if method == "halving":
            pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
        else:
            pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
        study, is_pruned = optuna.create_study(direction="maximize", pruner=pruner), False
        for score in [*rising[:place], *rising[place + 1 :], rising[place]]:
            trial = study.ask()
            trial.report(score, step=1)
            is_pruned = trial.should_prune()
            study.tell(trial, score)
        return not is_pruned

    return rising[bisect_left(range(len(rising) - 1), True, key=passes)] if rising else 0.0
