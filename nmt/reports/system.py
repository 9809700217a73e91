"""What the report is about: a model of ours, or a file of any system's output."""

from dataclasses import dataclass

from nmt.config.schema import SearchConfig
from nmt.data.seen import Seen
from nmt.evaluation.result import Evaluation
from nmt.inference.engine import Engine


@dataclass(frozen=True)
class LoadedModel:
    engine: Engine
    search: SearchConfig
    seen: Seen  # empty for an export, which does not record it
    to: str | None = None


@dataclass(frozen=True)
class System:
    name: str
    evaluation: Evaluation
    model: LoadedModel | None = None

    @property
    def seen(self) -> Seen:
        return self.model.seen if self.model else Seen()

    @property
    def description(self) -> str:
        return f"{self.name}, {self.model.search.description}" if self.model else self.name
