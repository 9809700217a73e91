from types import SimpleNamespace

import pytest
from lightning.pytorch.callbacks import timer

from nmt import load_config
from nmt.config.resolve import CorpusSize, resolve
from nmt.training import schedule
from nmt.training.module import TranslationModule
from tests.support import call, read_json, train

PACED = "schedule.name=linear", "schedule.warmup=0.1", "teacher_forcing.ratio=1", "teacher_forcing.final_ratio=0"


@pytest.fixture
def steps(monkeypatch):
    """The rate and the ratio of each step, under a clock by which a step takes a second and nothing else takes any."""
    taken, real = [], TranslationModule.compute_loss

    def compute_loss(module, *arguments):
        taken.append((module.optimizers().param_groups[0]["lr"], module.schedule.teacher_forcing_ratio))
        return real(module, *arguments)

    monkeypatch.setattr(TranslationModule, "compute_loss", compute_loss)
    clock = SimpleNamespace(perf_counter=lambda: len(taken), monotonic=lambda: len(taken))
    monkeypatch.setattr(schedule, "time", clock)
    monkeypatch.setattr(timer, "time", clock)
    return taken


def test_the_schedules_end_with_the_time_and_a_resumed_run_counts_what_was_spent(corpus, steps):
    train("counted", corpus, *PACED, "trainer.max_steps=20", "test=false")
    result = train("timed", corpus, *PACED, "trainer.max_time=00:00:00:20", "test=false")
    assert len(steps) == 40 and "Reached trainer.max_time=00:00:00:20, after 20 steps" in result.out
    assert steps[21:] == [pytest.approx(step) for step in steps[1:20]]  # the first has no pace to go by
    assert call("train", "resume=counted", "trainer.max_time=00:00:00:25").code == 0
    assert len(steps) == 45 and read_json("counted/status.json")["limit"].startswith("trainer.max_time")


def test_a_time_limit_lifts_the_limits_that_were_not_typed():
    assert load_config("experiment=fast", "trainer.max_time=00:01:00:00").trainer["max_steps"] == -1
    assert load_config("trainer.max_time=00:01:00:00", "trainer.max_epochs=3").trainer["max_epochs"] == 3
    assert "days:hours:minutes:seconds" in call("train", "trainer.max_time=10:00").error


def test_auto_regularises_as_far_as_the_time_allows():
    size = CorpusSize(20_000, 60, 2 * 10**6, 12 * 10**5, 100, False, False)
    short, long = (
        resolve(load_config("experiment=auto", f"trainer.max_time={time}"), (None, None), size)
        for time in ("00:00:05:00", "00:03:00:00")
    )
    assert (short.loss.rdrop, short.model.dropout, short.tokenizer.dropout, short.data.batch_tokens) == (0, 0.1, 0, 800)
    assert (long.loss.rdrop, long.model.dropout) == (1, 0.2) and long.trainer["max_steps"] > 20_000
