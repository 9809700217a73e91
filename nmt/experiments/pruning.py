"""Stopping the hopeless arms of a sweep early.

All jobs pause at the same shares of their length, the rungs. Each arm is then judged by its repeats' mean,
against all the arms that have come that far. So a decision depends neither on the order of the jobs nor on the number
of devices. It stands in the jobs' status.json.
"""

import statistics

from nmt.experiments.entries import Entry
from nmt.experiments.leaderboard import Leaderboard

RUNGS = {"halving": (0.15, 0.45), "median": (0.25, 0.5)}


def judge(board: Leaderboard, method: str, rung: float) -> list[Entry]:
    """Decides on the jobs that have paused at this rung, and returns those that it has pruned."""
    paused = [entry for entry in board.entries if str(rung) in entry.rungs]
    values = board.centred({x: board.ranking.value(x.rungs[str(rung)][board.ranked_by]) for x in paused})
    arms = board.grouped(paused)
    scores = [statistics.mean(values[entry] for entry in arm) for arm in arms]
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
    """Returns the lowest score among the best third of the arms (halving), or among the better half (median)."""
    kept = max(len(scores) // 3, 1) if method == "halving" else (len(scores) + 1) // 2
    return sorted(scores)[-kept] if scores else 0.0
