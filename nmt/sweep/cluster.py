"""Letting a cluster's job fail alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hydra.core.utils import JobReturn, JobStatus


@contextmanager
def outliving_lost_jobs(record: Callable[[str, str], float]) -> Iterator[None]:
    """`record` takes a lost job's id and the cause, and gives its score.

    Hydra's launcher asks each submitit job for its results in turn, and gives up at the first that was cancelled or
    timed out. Hydra accepts no launcher from outside its own packages, so it is that call that is wrapped.
    """
    from submitit import Job

    original = Job.results

    def results(job: Any) -> list[Any]:
        try:
            returned = original(job)
            _ = returned[0].return_value  # which raises what the job raised
            return returned
        except Exception as error:
            lost = JobReturn(status=JobStatus.COMPLETED)
            lost.return_value = record(job.job_id, str(error).strip().partition("\n")[0])
            return [lost]

    Job.results = results  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Job.results = original  # type: ignore[method-assign]
