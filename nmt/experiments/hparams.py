"""TensorBoard's HParams tab, which sorts and filters runs by their settings."""

from pathlib import Path
from typing import Any

from nmt.storage import replacing

BEST_SO_FAR = ("bleu", "chrf", "chrfpp")  # the scores that it shows

_FILE = "events.out.tfevents.0.settings"  # TensorBoard reads a folder's files in order, and keeps what comes first


def write_hparams(settings_by_run: dict[Path, dict[str, Any]]) -> None:
    """All runs have the same keys. TensorBoard cannot sort a mixed column, so any but numbers becomes text."""
    from tensorboard.compat.proto.event_pb2 import Event  # only now, to keep the start quick
    from tensorboard.plugins.hparams import summary_v2
    from tensorboard.summary.writer.record_writer import RecordWriter

    runs = list(settings_by_run.values())
    numeric = {key: all(type(run[key]) in (int, float, type(None)) for run in runs) for key in runs[0]}
    metrics = [summary_v2.Metric(f"val/best_{name}") for name in BEST_SO_FAR]
    columns = []
    for key in numeric:
        numbers = [float(run[key]) for run in runs if numeric[key] and run[key] is not None]
        domain = summary_v2.RealInterval(min(numbers), max(numbers)) if numbers else None
        columns.append(summary_v2.HParam(key, domain or summary_v2.Discrete({str(run[key]) for run in runs})))
        numeric[key] = bool(numbers)
    experiment = summary_v2.hparams_config_pb(columns, metrics)
    for folder, settings in settings_by_run.items():
        # Among numbers, null is a blank.
        values = {
            key: x if numeric[key] else str(x) for key, x in settings.items() if x is not None or not numeric[key]
        }
        session = summary_v2.hparams_pb(values, trial_id=folder.name)
        with replacing(folder / _FILE) as file:
            for event in (Event(file_version="brain.Event:2"), Event(summary=experiment), Event(summary=session)):
                RecordWriter(file).write(event.SerializeToString())
