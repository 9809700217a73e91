"""Settings that change over a run. Each is a function of the step, so resuming has nothing to restore."""

from nmt.config.schema import ScheduleConfig, TeacherForcingConfig
from nmt.metrics.selection import Merit


def learning_rate_factor(config: ScheduleConfig, step: int, total: float, merits: list[Merit]) -> float:
    """`step` counts from zero; `merits` holds every validation so far."""
    factor = min(1.0, (step + 1) / (config.warmup * total)) if config.warmup else 1.0
    if config.name == "linear" and config.decay:
        return min(factor, max(total - step, 0) / (config.decay * total))
    if config.name == "plateau":
        return factor * config.factor ** _plateaus(merits, config.patience)
    return factor


def teacher_forcing_ratio(config: TeacherForcingConfig, step: int, total: float) -> float:
    if config.final_ratio is None:
        return config.ratio
    return config.ratio + (config.final_ratio - config.ratio) * min(step / max(total - 1, 1), 1)


def _plateaus(merits: list[Merit], patience: int) -> int:
    best, waited, plateaus = None, 0, 0
    for merit in merits:
        best, waited = (merit, 0) if best is None or merit > best else (best, waited + 1)
        if waited == patience:
            plateaus, waited = plateaus + 1, 0
    return plateaus
