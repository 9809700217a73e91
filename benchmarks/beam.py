"""Beam 5 beside OpenNMT-py's, on models of one size that were trained for the same steps. See docs/speed.md."""

import argparse
import statistics
from functools import partial
from pathlib import Path

import others
import sacrebleu
import torch
from speed import DEVICE, PEER_SETTINGS, say, seconds, time_training

from nmt import Translator, load_config
from nmt.inference import limit_kernel_cache
from nmt.inference.devices import describe_device
from nmt.training import TranslationDataModule
from nmt.training.trainer import silence_lightning

SENTENCES = 1500


def our_decoding(translator: Translator, sentences: list[str], **search: float) -> tuple[float, list[str]]:
    """Sentences per second, and the translations with their tokens spaced as OpenNMT-py's are."""
    found = []
    rate = len(sentences) / seconds(lambda: found.extend(translator.translate_n_best(sentences, 1, **search)))
    return rate, [" ".join(best.tokens[:-1]) for (best,) in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("overrides", nargs="*", help="as for train.py")
    parser.add_argument("--opennmt", required=True, metavar="PYTHON", help="an interpreter that has OpenNMT-py")
    parser.add_argument("--models", required=True, type=Path, metavar="DIR", help="keeps both models for next time")
    parser.add_argument("--family", choices=list(PEER_SETTINGS), default="lstm")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    silence_lightning()
    limit_kernel_cache()  # as the commands do
    say("machine", f"{describe_device(torch.device(DEVICE))}, torch {torch.__version__}")

    settings = [f"data.path={arguments.corpus}", *arguments.overrides, *PEER_SETTINGS[arguments.family]]
    folder, data = arguments.models, TranslationDataModule(load_config(*settings))
    folder.mkdir(parents=True, exist_ok=True)
    others.write_tokenized(data, folder, SENTENCES)
    if not (folder / "nmt.ckpt").exists():
        time_training(f"{arguments.family} at the peers' size", settings, arguments.steps, folder / "nmt.ckpt")
    if not any(folder.glob(others.OPENNMT_CHECKPOINTS)):
        others.opennmt_training(arguments.opennmt, folder, arguments.steps, arguments.family)

    load = partial(Translator.load, folder / "nmt.ckpt", beam_size=5, replace_unknown=False)
    as_trained, in_fp32 = load(), load(precision="32-true")
    sources = data.splits.val.sources[:SENTENCES]
    systems = {
        "OpenNMT-py": lambda: others.opennmt_decoding(arguments.opennmt, folder),
        "nmt": lambda: our_decoding(as_trained, sources),
        "nmt in fp32": lambda: our_decoding(in_fp32, sources),
        "nmt in fp32, with the beam kept full": lambda: our_decoding(in_fp32, sources, beam_margin=1000),
    }
    rounds = [{name: decode() for name, decode in systems.items()} for _ in range(arguments.rounds)]
    references = (folder / "val.tgt").read_text(encoding="utf-8").splitlines()
    for name, (_, lines) in rounds[0].items():
        ratios = [results[name][0] / results["OpenNMT-py"][0] for results in rounds]
        say(
            f"beam 5: {name}",
            f"{statistics.median(results[name][0] for results in rounds):,.0f} sentences/s, "
            f"{statistics.median(ratios):.2f} times OpenNMT-py's ({min(ratios):.2f} to {max(ratios):.2f}), "
            f"{statistics.mean(len(line.split()) for line in lines):.1f} tokens each, "
            f"BLEU {sacrebleu.corpus_bleu(lines, [references], tokenize='none', force=True).score:.2f}",
        )


if __name__ == "__main__":
    main()
