"""Validation BLEU against the clock on Multi30K, for nmt, Eole and JoeyNMT. See docs/speed.md.

Each system named is trained on one thread, and its curve is kept in the folder. The plot has all the curves there.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import sentencepiece
import yaml

from nmt.plots import new_figure, save

HERE = Path(__file__).resolve().parent
PEERS = ("Eole", "JoeyNMT")
PIECES = 6000
PROBE_STEPS = 150
GRACE = 1.05  # of the time, for a last validation

Curve = list[tuple[float, float]]  # minutes since the command began, and greedy BLEU by sacrebleu's defaults


def prepare(corpus: Path, folder: Path) -> None:
    """The corpus under short names, and a joint vocabulary for the peers."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, name in (("train", "train"), ("val", "val"), ("test", "test_2016_flickr")):
        for language in ("en", "de"):
            shutil.copyfile(corpus / f"{name}.lc.norm.tok.{language}", folder / f"{split}.{language}")
    text, prefix = [folder / "train.en", folder / "train.de"], folder / "pieces"
    sentencepiece.SentencePieceTrainer.train(
        input=text, model_prefix=prefix, vocab_size=PIECES, model_type="bpe", character_coverage=1, minloglevel=2
    )
    model = sentencepiece.SentencePieceProcessor(model_file=f"{prefix}.model")
    pieces = [model.id_to_piece(number) for number in range(3, PIECES)]  # each peer adds its own special tokens
    (folder / "joeynmt.vocab").write_text("".join(f"{piece}\n" for piece in pieces), encoding="utf-8")
    (folder / "eole.vocab").write_text("".join(f"{piece}\t100\n" for piece in pieces), encoding="utf-8")


def readings(
    name: str, command: list[str], folder: Path, pattern: str, minutes: float
) -> Iterator[tuple[float, float]]:
    """Each number that the command prints under `pattern`, after the minutes at which it did."""
    began, environment = time.monotonic(), os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with (
        subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process,
        open(folder / f"{name}.log", "w", buffering=1, encoding="utf-8") as log,
    ):
        deadline = threading.Timer(60 * minutes * GRACE, process.terminate)
        deadline.start()
        for line in process.stdout:
            log.write(line)
            if found := re.search(pattern, line):
                yield (time.monotonic() - began) / 60, float(found[1])
        deadline.cancel()


def eole(python: str, folder: Path, minutes: float) -> Curve:
    settings = yaml.safe_load((HERE / "peers/eole.yaml").read_text(encoding="utf-8"))

    def train(steps: int, pattern: str) -> Curve:
        settings["training"]["train_steps"] = steps
        (folder / "eole.yaml").write_text(yaml.safe_dump(settings), encoding="utf-8")
        command = [python, "-m", "eole.bin.main", "train", "-config", "eole.yaml"]
        return list(readings("eole", command, folder, pattern, minutes))

    (first_time, first_step), *_, (last_time, last_step) = train(PROBE_STEPS, r"Step +(\d+)/")
    steps = minutes * (last_step - first_step) / (last_time - first_time)
    interval = settings["training"]["valid_steps"]
    return train(int(0.95 * steps // interval) * interval, r"validation BLEU: ([\d.]+)")  # validation takes the rest


def joeynmt(python: str, folder: Path, minutes: float) -> Curve:
    command = [python, "-m", "joeynmt", "train", str(HERE / "peers/joeynmt.yaml"), "--skip-test"]
    return list(readings("joeynmt", command, folder, r"Evaluation result \(greedy\):? +bleu: +([\d.]+)", minutes))


def ours(overrides: list[str], folder: Path, minutes: float) -> Curve:
    shutil.rmtree(folder / "nmt-run", ignore_errors=True)
    data = [f"data.{split}=[{split}.en,{split}.de]" for split in ("train", "val", "test")]
    budget = time.strftime("trainer.max_time=00:%H:%M:%S", time.gmtime(60 * minutes - 30))  # less the start-up
    only_training = ["test=false", "review_pairs=0", "search.beam_size=1", "search.length_penalty=1"]
    command = [sys.executable, str(HERE.parent / "train.py"), *data, *overrides, budget, "hydra.run.dir=nmt-run"]
    return list(readings("nmt", [*command, *only_training], folder, r"^epoch .* val BLEU ([\d.]+)", minutes))


def report(folder: Path) -> None:
    curves = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in sorted(folder.glob("curves/*.json"))}
    best_of_peers = max((bleu for name, curve in curves.items() if name in PEERS for _, bleu in curve), default=0)
    with new_figure(6, 3.6, "") as figure:
        axes = figure.subplots()
        for name, curve in curves.items():
            minutes, best = max(curve, key=lambda point: point[1])
            reached = next((f"{when:.1f} min" for when, bleu in curve if bleu >= best_of_peers), "never")
            print(f"{name}: best BLEU {best:.2f} at {minutes:.1f} min; the peers' best, {best_of_peers:.2f}: {reached}")
            axes.plot(*zip(*curve, strict=True), marker=".", label=name)
        axes.axhline(best_of_peers, color="grey", linestyle=":", linewidth=1)
        axes.set(xlabel="minutes on one core", ylabel="validation BLEU", xlim=(0, None), ylim=(20, None))
        axes.legend(loc="lower right")
        save(figure, folder / "time-to-quality.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder data/task1/tok of multi30k/dataset")
    parser.add_argument("folder", type=Path, help="for the logs, the curves and the plot")
    parser.add_argument("--minutes", type=float, default=60, help="for each system named")
    parser.add_argument("--eole", metavar="PYTHON", help="an interpreter that has Eole")
    parser.add_argument("--joeynmt", metavar="PYTHON", help="an interpreter that has JoeyNMT")
    parser.add_argument("--nmt", nargs="+", metavar="OVERRIDE", help="as for train.py")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if not (folder / "eole.vocab").exists():
        prepare(arguments.corpus, folder)
    (folder / "curves").mkdir(exist_ok=True)
    for name, train, how in (
        ("Eole", eole, arguments.eole),
        ("JoeyNMT", joeynmt, arguments.joeynmt),
        (f"nmt, given {arguments.minutes:g} min", ours, arguments.nmt),
    ):
        if how:
            curve = train(how, folder, arguments.minutes)
            if not curve:
                sys.exit(f"{name} printed no score: see its log in {folder}")
            (folder / f"curves/{name}.json").write_text(json.dumps(curve), encoding="utf-8")
    report(folder)


if __name__ == "__main__":
    main()
