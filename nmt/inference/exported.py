"""An export's folder, which docs/deploying.md describes, and running its graphs with ONNX Runtime."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from nmt.messages import InputError, extra
from nmt.search.decoding import Candidates
from nmt.storage import checksum
from nmt.text import EOS

FORMAT = 3
DESCRIPTION, ENCODER, STEP = "model.json", "encoder.onnx", "step.onnx"
_LIVE_SHARE = 0.75


def is_export(path: Path) -> bool:
    return (path / DESCRIPTION).is_file() or (path / STEP).is_file()


def read_description(folder: Path) -> dict[str, Any]:
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        newer = description["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is a damaged export: cannot read its {DESCRIPTION}") from error
    if newer:
        raise InputError(
            f"{folder} has format {description['format']}, newer than this nmt reads ({FORMAT}): upgrade nmt"
        )
    return description


def check_graphs(folder: Path, description: dict[str, Any]) -> None:
    """Refuses a graph that fails its checksum, since it would load like any other. Format 1 has no checksums."""
    for name in (ENCODER, STEP) if description["format"] > 1 else ():
        if not (folder / name).is_file() or checksum([folder / name]) != description["sha256"][name]:
            raise InputError(f"{folder / name} is missing or damaged, by its checksum: run nmt-export again")


class OnnxBackend:
    device_type = "onnx"

    def __init__(self, folder: Path) -> None:
        self._encoder, self._step = (_load_graph(folder / name) for name in (ENCODER, STEP))
        self._encoded = [output.name for output in self._encoder.get_outputs()]
        self._read = {graph_input.name for graph_input in self._step.get_inputs()}
        self._carried = [output.name.removeprefix("next_") for output in self._step.get_outputs()[4:]]
        # Only the built-in models read `place`, and all of their state has the sentence first.
        self.by_sentence = [name for name in self._encoded if name not in self._carried and "place" in self._read]

    @contextmanager
    def encoded(self, source: np.ndarray) -> Iterator["OnnxDecoding"]:
        state = dict(zip(self._encoded, self._encoder.run(None, {"source": source}), strict=True))
        yield OnnxDecoding(self, state, np.arange(len(source)), np.arange(len(source)))

    def most_hypotheses(self, source_length: int) -> float:
        return np.inf  # an export is small

    def step(self, inputs: dict[str, np.ndarray]) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        outputs = self._step.run(None, {name: inputs[name] for name in self._read})
        return outputs[:4], dict(zip(self._carried, outputs[4:], strict=True))


@dataclass(frozen=True)
class OnnxDecoding:
    """The graph picks each row's state itself, so the encoder's part stays one copy for each sentence."""

    backend: OnnxBackend
    state: dict[str, np.ndarray]
    sentence: np.ndarray  # [R]: each row's place in what the encoder gave
    parent: np.ndarray  # [R]: and in what the last step gave

    def predict(self, tokens: np.ndarray, width: int) -> tuple[Candidates, Self]:
        (ids, log_probs, _, _), advanced = self._advance(tokens, np.full(len(tokens), EOS), width)
        return Candidates(ids, log_probs), advanced

    def follow(self, tokens: np.ndarray, following: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, Self]:
        (_, _, followed, attention), advanced = self._advance(tokens, following, 1)
        return followed, attention, advanced

    def select(self, rows: np.ndarray) -> Self:
        state, sentence, by_sentence = self.state, self.sentence[rows], self.backend.by_sentence
        # A step attends for every sentence in the state, so those that have ended are dropped now and then.
        if by_sentence and (size := len(state[by_sentence[0]])) > 1:
            going, renumbered = np.unique(sentence, return_inverse=True)
            if len(going) <= _LIVE_SHARE * size:
                state, sentence = state | {name: state[name][going] for name in by_sentence}, renumbered
        return type(self)(self.backend, state, sentence, self.parent[rows])

    def _advance(self, tokens: np.ndarray, following: np.ndarray, width: int) -> tuple[list[np.ndarray], Self]:
        rows = np.arange(len(tokens))
        place = rows - self.sentence.searchsorted(self.sentence)
        inputs = {"tokens": tokens, "following": following, "width": np.array([width])}
        inputs |= {"sentence": self.sentence, "place": place, "parent": self.parent}
        outputs, carried = self.backend.step(self.state | inputs)
        return outputs, type(self)(self.backend, self.state | carried, self.sentence, rows)


def _load_graph(path: Path) -> Any:
    with extra("export", "Translating with an export"):
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # it raises its errors too
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdigit() else 0
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # idle threads would hold up busy ones
    try:  # from bytes, so that a graph cannot name other files to read
        return onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no base class of their own
        raise InputError(f"{path} is missing or damaged") from error
