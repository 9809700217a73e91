"""Whether reading and writing a document takes linear time, on inputs that repeat one scrap. It needs no model."""

import argparse
import time

from nmt import InputError
from nmt.config.compose import load_config
from nmt.documents.formats import open_document
from nmt.documents.protecting import Protector
from nmt.documents.restoring import restored
from nmt.documents.sentences import assembled, split_paragraph
from nmt.inference.documents import sentences_in
from nmt.text.tokenizers import Tokenizers

SCRAPS = [
    *(*' a1.[(<`*_|\\{$&#>-\t:/"', "a ", "a. ", "1,", "a.", "a@", "<a ", "<b>", "</b>", "<div>", "<b>a</b>", "<!--"),
    *("[a](", "![", "](", "[^", "*a ", "**a** ", "`a", "{{", "{%", "{% raw %}\n", "&#1", "www.", "C:\\a", "😀", "§ a "),
    *(
        "il gatto vede il cane e il cane vede il gatto e la casa\n",
        "> ",
        "- a\n",
        "|a",
        "a\\N",
        "<table>",
        "<code>a</code>",
        "я ",
        *("<?", "<? ?> ", "<%", "\\(", "\\[ ", "\\[a^", "<svg>", "<template>", '=== "a"\n'),
    ),
]
CUE = "WEBVTT\n\n00:00.000 --> 00:01.000\n"


def seconds(name: str, text: str, protector: Protector) -> float:
    """Times the whole way, with a translator that copies."""

    def copied(marked: str) -> str:
        sentence = protector.in_document(marked)
        return sentence.copied or restored(sentence, f"{sentence.read} a", [], [], None).text

    start = time.process_time()
    try:
        document = open_document(name, text.encode())
    except InputError:
        return time.process_time() - start
    split = [split_paragraph(x, "it", lambda part: len(part) > 500, lambda _: False) for x in document.segments]
    known = {sentence: copied(sentence.text) for sentence in set(sentences_in(split))}
    translations = map(known.__getitem__, sentences_in(split))
    document.write([assembled(pieces, translations) for pieces in split], "en")
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="characters; the larger input has four times as many")
    size = parser.parse_args().size
    tokenizers = Tokenizers.train(["il gatto"], ["the cat"], load_config("tokenizer=subword").tokenizer, True)
    protector = Protector(tokenizers, None)
    for name in ("a.txt", "a.md", "a.html", "a.vtt"):
        results = []
        for scrap in SCRAPS:
            texts = (f"{CUE * (name == 'a.vtt')}a {scrap * (n // len(scrap))} b" for n in (size, 4 * size))
            small, large = (seconds(name, text, protector) for text in texts)
            results.append((large, large / small, scrap))
        for large, ratio, scrap in sorted(results, reverse=True)[:5]:
            print(f"{name:7}{scrap!r:14.14} {large:6.2f} s, {ratio:4.1f} times the smaller input's", flush=True)


if __name__ == "__main__":
    main()
