"""An export beside its checkpoint, MBR beside beam search, the page and the server. See docs/speed.md."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import sacrebleu
from playwright.sync_api import sync_playwright
from speed import first_output, say, seconds

from nmt import Translator
from nmt.inference import limit_kernel_cache

COMMANDS = Path(sys.executable).parent
LONE_SENTENCES = 40


def compare_models(models: dict[str, Path], sources: list[str], references: list[str], rounds: int) -> None:
    translators = {
        name: Translator.load(path, beam_size=5, precision="32-true" if name == "checkpoint" else None)
        for name, path in models.items()
    }
    outputs = {name: translator.translate(sources) for name, translator in translators.items()}

    def timed(name: str) -> tuple[float, float, float]:
        translate, lone = translators[name].translate, iter(sources)
        command = [str(COMMANDS / "nmt-translate"), str(models[name]), "--beam", "5", "--", sources[0]]
        latency = seconds(lambda: translate([next(lone)]), LONE_SENTENCES)
        return len(sources) / seconds(lambda: translate(sources)), latency, first_output(command)

    times = [{name: timed(name) for name in models} for _ in range(rounds)]  # in turn, as the machine's speed drifts
    for name, lines in outputs.items():
        rate, latency, start = (statistics.median(one[name][i] for one in times) for i in range(3))
        ratios = [statistics.median(one[name][i] / one["checkpoint"][i] for one in times) for i in range(3)]
        say(
            name,
            f"{rate:.0f} sentences/s ({ratios[0]:.2f}), one in {1000 * latency:.1f} ms ({ratios[1]:.2f}), "
            f"first output after {start:.2f} s ({ratios[2]:.2f}), "
            f"BLEU {sacrebleu.corpus_bleu(lines, [references]).score:.2f}, "
            f"{sum(map(str.__eq__, lines, outputs['checkpoint']))} of {len(lines)} the same",
        )
    run, some = translators["checkpoint"], sources[:200]
    ratio = seconds(lambda: run.translate(some, mbr_samples=32)) / seconds(lambda: run.translate(some))
    say("checkpoint, MBR over 32 samples", f"{ratio:.1f} times as long as beam 5")


def check_page(export: Path, sources: list[str]) -> None:
    text = "\n".join(sources)
    expected = Translator.load(export, mbr_samples=0).translate_document(text).split("\n")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)

        def until_ready(action: object) -> float:
            return seconds(lambda: (action(), page.wait_for_selector("[data-state=ready]", timeout=0)))

        ready = until_ready(lambda: page.goto((export / "translate.html").as_uri()))
        each = until_ready(lambda: page.fill("#input", text)) / len(sources)
        same = sum(map(str.__eq__, page.text_content("#output").split("\n"), expected))
    say(
        f"page, {export.name}",
        f"ready in {ready:.1f} s, {1000 * each:.0f} ms a line, {same} of {len(sources)} the same",
    )


def load_server(export: Path, sources: list[str]) -> None:
    translator = Translator.load(export)
    (source, target), expected = translator.directions[0], list(map(translator.translate_document, sources))
    with subprocess.Popen([COMMANDS / "nmt-serve", export, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        address = server.stdout.readline().split("//")[-1].strip()

        def ask(sentence: str) -> str:
            connection, body = HTTPConnection(address), json.dumps({"q": sentence, "source": source, "target": target})
            connection.request("POST", "/translate", body, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                return json.load(response).get("translatedText")

        try:
            ask(sources[0])
            for clients in (1, 32):
                began = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    right = sum(map(str.__eq__, expected, pool.map(ask, sources)))
                rate = len(sources) / (time.perf_counter() - began)
                say(f"server, {clients} at once", f"{rate:.0f} sentences/s, {right} of {len(sources)} as Python's")
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="its validation sentences are the ones translated")
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    limit_kernel_cache()  # as the commands do
    sources, references = (
        (arguments.run / "validation" / name).read_text(encoding="utf-8").splitlines()[: arguments.sentences]
        for name in ("sources.txt", "references.txt")
    )
    with tempfile.TemporaryDirectory() as folder:
        exports = {precision: Path(folder, precision) for precision in ("int8", "fp32")}
        for precision, path in exports.items():
            command = [COMMANDS / "nmt-export", arguments.run, path, "--precision", precision]
            say(precision, subprocess.check_output(command, text=True).splitlines()[-1].partition(": ")[2])
        compare_models({"checkpoint": arguments.run} | exports, sources, references, arguments.rounds)
        for path in exports.values():
            check_page(path, sources[:100])
        load_server(exports["int8"], sources[:320])


if __name__ == "__main__":
    main()
