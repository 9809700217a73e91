"""Numbers, marks, the glossary, the memory and confidence, on a run's test split. See docs/results.md."""

import argparse
import csv
import re
import resource
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import sacrebleu

from nmt import Translator
from nmt.corpus.pairs import Corpus
from nmt.corpus.placeholders import word_translations
from nmt.text.numerals import numerals

MEMORY_ROWS = 100_000
WORDS_ON_A_PAGE = 300


def write_pairs(path: Path, translator: Translator, pairs: Iterable[tuple[str, str]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([translator.directions[0], *pairs])
    return path


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def share(label: str, outcomes: list[bool]) -> None:
    print(f"{label}: {sum(outcomes):,} of {len(outcomes):,} ({np.mean(outcomes):.1%})", flush=True)


def ranks(values: list[float]) -> np.ndarray:
    """Ties share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[places]


def numbers(translator: Translator, sources: list[str]) -> None:
    numbered = [source for source in sources if re.search(r"\d", source)]
    outputs = [translator.translate_document(source) for source in numbered]
    digits = [[sorted(re.findall(r"\d+", text)) for text in pair] for pair in zip(numbered, outputs, strict=True)]
    share("Sentences whose numbers all arrive", [source == output for source, output in digits])


def in_digits(translator: Translator, corpus: Corpus) -> None:
    """Scores the pairs that spell out the same numbers on both sides: as they are, and with those written in digits."""
    values = [numerals(language) for language in translator.directions[0]]

    def rewritten(text: str, side: int) -> str:
        return re.sub(r"\w+(?:-\w+)*", lambda word: str(values[side].get(word[0].lower(), word[0])), text)

    pairs = [(x, y, rewritten(x, 0), rewritten(y, 1)) for x, y in zip(corpus.sources, corpus.targets, strict=True)]
    pairs = [x for x in pairs if x[0] != x[2] and sorted(re.findall(r"\d+", x[2])) == sorted(re.findall(r"\d+", x[3]))]
    columns = [list(column) for column in zip(*pairs, strict=True)]
    for label, (sources, references) in (("words", columns[:2]), ("digits", columns[2:])):
        bleu = sacrebleu.corpus_bleu(translator.translate(sources), [references]).score
        print(f"BLEU {bleu:.2f} on {len(pairs):,} sentences with their numbers in {label}", flush=True)


def confidence(translator: Translator, sources: list[str], references: list[str]) -> list[str]:
    best = [translations[0] for translations in translator.translate_n_best(sources)]
    true = [sacrebleu.sentence_chrf(one.text, [x]).score for one, x in zip(best, references, strict=True)]
    expected, raw = [one.confidence or 0 for one in best], [one.score for one in best]
    ours, theirs = (np.corrcoef(ranks(values), ranks(true))[0, 1] for values in (expected, raw))
    print(f"Mean confidence {np.mean(expected):.1f}, and chrF {np.mean(true):.1f}")
    print(f"Rank correlation {ours:.3f}, and the search's score's {theirs:.3f}", flush=True)
    return [one.text for one in best]


def marks(translator: Translator, sources: list[str], outputs: list[str], lexicon: dict[str, str]) -> None:
    """One word is made bold, where the output has that word's usual translation."""
    marked, wanted = [], []
    for source, output in zip(sources, outputs, strict=True):
        if word := next((x for x in words(source) if lexicon.get(x) in words(output)), None):
            marked.append(re.sub(rf"\b{word}\b", f"**{word}**", source, count=1))
            wanted.append(lexicon[word])
    translations = translator.translate_document("\n\n".join(marked)).split("\n\n")
    bold = [words(text.split("**")[1]) for text in translations]
    share("Bold on the word's translation", [word in some for word, some in zip(wanted, bold, strict=True)])


def glossary(run: Path, file: Path, sources: list[str], references: list[str], lexicon: dict[str, str]) -> None:
    outputs = Translator.load(run, glossary=file).translate(sources)
    pairs = zip(sources, outputs, strict=True)
    found = [lexicon[x].lower() in output.lower() for source, output in pairs for x in words(source) if x in lexicon]
    share(f"Uses of {len(lexicon):,} terms that arrive", found)
    print(f"BLEU with them {sacrebleu.corpus_bleu(outputs, [references]).score:.2f}", flush=True)


def memory(run: Path, file: Path, sources: list[str]) -> None:
    translators, spent = (Translator.load(run), Translator.load(run, memory=file)), [0.0, 0.0]
    for translator in translators:
        translator.translate_n_best(["A first call, which builds the index."])
    for source in sources:
        for index, translator in enumerate(translators):
            start = time.process_time()
            translator.translate_n_best([source])
            spent[index] += time.process_time() - start
    print(f"A memory of {MEMORY_ROWS:,} adds {1000 * (spent[1] - spent[0]) / len(sources):.1f} ms", flush=True)


def long_files(translator: Translator, folder: Path, sources: list[str], sizes: list[int]) -> None:
    """A number makes each sentence a new one."""
    import docx

    for pages in sizes:
        document, written = docx.Document(), 0
        while written < pages * WORDS_ON_A_PAGE:
            paragraph = document.add_paragraph()
            for _ in range(5):
                paragraph.add_run(f"{written} {sources[written % len(sources)]} ").bold = written % 2 == 0
                written += len(words(sources[written % len(sources)])) + 1
        document.save(str(folder / "long.docx"))
        del document
        start = time.process_time()
        translator.translate_file(folder / "long.docx", folder / "translated.docx", beam_size=1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(f"{pages:,} pages: {time.process_time() - start:.1f} s, peak {peak:.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--sentences", type=int, default=2000)
    parser.add_argument("--pages", type=int, nargs="*", help="time Word files of these sizes instead")
    arguments = parser.parse_args()
    run, translator = arguments.run, Translator.load(arguments.run)
    everything = Corpus.read(run / "test")
    step = max(len(everything) // arguments.sentences, 1)
    sources, references = everything.sources[::step], everything.targets[::step]
    lexicon, _ = word_translations(Corpus.read(run / "validation"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.pages:
            return long_files(translator, folder, everything.sources, arguments.pages)
        numbers(translator, everything.sources)
        in_digits(translator, everything)
        outputs = confidence(translator, sources, references)
        print(f"BLEU {sacrebleu.corpus_bleu(outputs, [references]).score:.2f} on {len(sources):,} sentences")
        marks(translator, sources, outputs, lexicon)
        glossary(run, write_pairs(folder / "terms.csv", translator, lexicon.items()), sources, references, lexicon)
        rows = [(f"{sources[x % len(sources)]} {x}", references[x % len(sources)]) for x in range(MEMORY_ROWS)]
        memory(run, write_pairs(folder / "memory.csv", translator, rows), sources[:100])


if __name__ == "__main__":
    main()
