"""Time and peak memory of preparing a corpus, grown to each size from a real one. See docs/data.md."""

import argparse
import itertools
import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import pyarrow
from pyarrow import parquet


def grow(corpus: Path, size: int, path: Path) -> None:
    """Each further copy of the corpus gets a word of its own, so that no pair repeats."""
    rows = [line.split("\t")[:2] for line in corpus.read_text(encoding="utf-8").splitlines()]
    pairs = itertools.islice(((f"{a} n{n}", f"{b} n{n}") for n in itertools.count() for a, b in rows), size)
    records = ({"translation": {"a": a, "b": b}} for a, b in pairs)
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.Table.from_pylist(list(records)), path)
        return
    lines = map(json.dumps, records) if path.suffix == ".jsonl" else map("\t".join, pairs)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def prepare(size: int, overrides: list[str]) -> None:
    """All that a run does with its data before the first step."""
    from nmt import load_config
    from nmt.corpus.dataset import read_dataset
    from nmt.corpus.kept import keep_dataset
    from nmt.corpus.report import examine_corpus
    from nmt.training import TranslationDataModule, preparation
    from nmt.training.description import describe_data

    data = TranslationDataModule(load_config(*overrides))
    imports = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    began = time.perf_counter()
    dataset = read_dataset(data.draft.data)
    reading = time.perf_counter() - began
    data.prepared = preparation.prepare(data.draft, dataset)
    describe_data(data.prepared, dataset.inherited)
    examine_corpus(data.splits, data.tokenizers)
    keep_dataset(dataset, Path(data.draft.data.path).with_name("splits.zip"))
    data.val_dataloader()
    next(iter(data.train_dataloader()))
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{size:>10,} pairs  {seconds:6.1f} s (reading {reading:.1f})  {peak:.2f} GiB, of which imports {imports:.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="tab-separated pairs")
    parser.add_argument("overrides", nargs="*", help="as for train.py")
    parser.add_argument("--sizes", type=int, nargs="+", default=[350_000, 3_500_000])
    parser.add_argument("--format", choices=["tsv", "jsonl", "parquet"], default="tsv")
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"pairs.{arguments.format}")
            overrides = [f"data.path={path}", *arguments.overrides]
            for action, *inputs in ((grow, arguments.corpus, size, path), (prepare, size, overrides)):
                process = multiprocessing.Process(target=action, args=inputs)  # so that each has a peak of its own
                process.start()
                process.join()


if __name__ == "__main__":
    main()
