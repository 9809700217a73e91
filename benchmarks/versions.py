"""Training speed beside another checkout's, through each one's own command. See docs/speed.md."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def train(checkout: Path, overrides: list[str], own: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, checkout / "train.py", *overrides, "test=false", f"hydra.run.dir={folder}"]
        if checkout == ROOT:
            command += ["review_pairs=0", *own]  # the review comes after the timed part
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "metrics.json").read_text(encoding="utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout, with its conf/ linked as nmt/conf")
    parser.add_argument("overrides", nargs="*", help="as for train.py")
    parser.add_argument("--here", action="append", default=[], help="an override that the other checkout lacks")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_intermixed_args()
    ratios = []
    for number in range(arguments.rounds):
        rates = {}
        for checkout in (arguments.other, ROOT)[:: (-1) ** number]:  # in turn, since the machine's speed drifts
            metrics = train(checkout, arguments.overrides, arguments.here)
            rates[checkout] = metrics["train/pairs_per_second"]
            scores = f"validation loss {metrics['val/loss']:.4f}, chrF {metrics['val/chrf']:.2f}"
            print(f"{checkout}: {rates[checkout]:.1f} pairs/s, {scores}", flush=True)
        ratios.append(rates[ROOT] / rates[arguments.other])
    print(f"{statistics.median(ratios):.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
