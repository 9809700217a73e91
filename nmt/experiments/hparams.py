"""TensorBoard's HParams tab, which sorts and filters runs by their settings."""

from pathlib import Path
from typing import Any

from nmt.storage import replacing

BEST_SO_FAR = ("bleu", "chrf", "chrfpp")  # the scores that are logged for it

_FILE = "events.out.tfevents.0.settings"  # TensorBoard reads a folder's files in order, and keeps what comes first


def write_hparams(folder: Path, settings: dict[str, Any]) -> None:
    """Writes all of a run's settings, and no list of columns: TensorBoard then finds those in whatever runs it is
    shown.
    """
    from tensorboard.compat.proto.event_pb2 import Event  # only now, to keep the start quick
    from tensorboard.plugins.hparams import summary_v2
    from tensorboard.summary.writer.record_writer import RecordWriter

    # It cannot sort a mixed column, so any value but a number becomes text.
    values = {key: x if type(x) in (int, float) else str(x) for key, x in settings.items()}
    session = summary_v2.hparams_pb(values, trial_id="/".join(folder.absolute().parts[-2:]))
    with replacing(folder / _FILE) as file:
        for event in (Event(file_version="brain.Event:2"), Event(summary=session)):
            RecordWriter(file).write(event.SerializeToString())
