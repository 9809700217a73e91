"""nmt-evaluate"""

import logging
from functools import partial

from omegaconf import DictConfig

from nmt.config.compose import is_sweep, output_folder, plain, run_app, typed_overrides
from nmt.config.parsing import parse
from nmt.config.schema import EvaluateConfig
from nmt.experiments.runs import RunFolder
from nmt.inference import limit_kernel_cache
from nmt.messages import InputError, log_to_file, log_to_terminal, one_line_errors, table

log = logging.getLogger(__name__)

Outcome = tuple[list[str], str, bool]  # a sweep job's overrides, its result, and whether it failed


def main() -> None:
    outcomes: list[Outcome] = []

    def task(settings: DictConfig) -> None:
        (partial(_in_sweep, outcomes) if is_sweep() else _evaluate)(settings)

    with one_line_errors():
        log_to_terminal()
        limit_kernel_cache()
        run_app("evaluate", task)
        if outcomes:
            _conclude(outcomes)


def _evaluate(settings: DictConfig) -> str:
    folder, values = output_folder(), plain(settings)
    if bool(values["checkpoint"]) == bool(values["hypotheses"]):
        raise InputError(
            "Give one of checkpoint=PATH (a checkpoint, a run's folder, or a list of them) and hypotheses=FILE "
            "(any system's output); baseline= takes either, to compare with"
        )
    config = parse(EvaluateConfig, values)
    if RunFolder(folder).status_file.exists():
        raise InputError(f"{folder} holds a training run, whose metrics.json would be lost: choose another folder")
    from nmt.evaluation.evaluate import write_evaluation  # slow, and a mistyped setting need not wait for it

    folder.mkdir(parents=True, exist_ok=True)
    with log_to_file(folder / "evaluate.log"):
        metrics = write_evaluation(config, folder)
    RunFolder(folder).write_config(values)
    first = next(tag.removesuffix("bleu") for tag in metrics if tag.endswith("/bleu"))
    return f"BLEU {metrics[f'{first}bleu']:.2f}  chrF {metrics[f'{first}chrf']:.2f}"


def _in_sweep(outcomes: list[Outcome], settings: DictConfig) -> None:
    try:
        outcomes.append((typed_overrides(), _evaluate(settings), False))
    except InputError as error:
        outcomes.append((typed_overrides(), f"failed: {error}", True))


def _conclude(outcomes: list[Outcome]) -> None:
    common = set.intersection(*(set(overrides) for overrides, _, _ in outcomes))
    rows = [
        [str(number), " ".join(override for override in overrides if override not in common), result]
        for number, (overrides, result, _) in enumerate(outcomes)
    ]
    log.info("\n" + table(["folder", "settings", "result"], rows))
    if failed := sum(failed for _, _, failed in outcomes):
        raise InputError(f"{failed} of {len(outcomes)} evaluations failed")
