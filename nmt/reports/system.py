"""What the report is about: a model of ours, or a file of any system's output."""

from dataclasses import dataclass

import numpy as np

from nmt.config.schema import SearchConfig
from nmt.evaluation.result import Evaluation
from nmt.inference.engine import Engine


@dataclass(frozen=True)
class LoadedModel:
    engine: Engine
    search: SearchConfig
    trained_sources: np.ndarray | None  # hashes; an export has none
    to: str | None = None


@dataclass(frozen=True)
class System:
    name: str
    evaluation: Evaluation
    model: LoadedModel | None = None

    @property
    def description(self) -> str:
        return f"{self.name}, {self.model.search.description}" if self.model else self.name
