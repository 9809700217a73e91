"""Time and peak memory of preparing a corpus, grown to each size from a real one. See docs/data.md."""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path


def grow(corpus: Path, size: int, path: Path) -> None:
    """Each further copy of the corpus gets a word of its own, so that no pair repeats."""
    rows = [line.split("\t")[:2] for line in corpus.read_text(encoding="utf-8").splitlines()]
    lines = (f"{a} n{copy}\t{b} n{copy}\n" for copy in itertools.count() for a, b in rows)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(itertools.islice(lines, size))


def prepare(size: int, overrides: list[str]) -> None:
    """All that a run does with its data before the first step."""
    from nmt import load_config
    from nmt.training import TranslationDataModule
    from nmt.training.data_summary import describe_data

    data = TranslationDataModule(load_config(*overrides))
    imports = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    began = time.perf_counter()
    describe_data(data)
    data.val_dataloader()
    next(iter(data.train_dataloader()))
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{size:>10,} pairs  {seconds:6.1f} s  {peak:.2f} GiB, of which imports {imports:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="tab-separated pairs")
    parser.add_argument("overrides", nargs="*", help="as for train.py")
    parser.add_argument("--sizes", type=int, nargs="+", default=[350_000, 3_500_000])
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pairs.tsv")
            grow(arguments.corpus, size, path)
            process = multiprocessing.Process(target=prepare, args=(size, [f"data.path={path}", *arguments.overrides]))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
