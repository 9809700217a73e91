"""Translators without a model, and other libraries' views of a file's structure."""

import io
import random
import re
import zipfile
from functools import cache

import html5lib
import numpy as np
import pysubs2
import webvtt
from lxml import etree
from markdown_it import MarkdownIt

from nmt.corpus.downloads import DEMO
from nmt.documents.formats import open_document
from nmt.documents.protecting import Protector
from nmt.documents.restoring import restored
from nmt.documents.segments import has_same_codes, plain
from nmt.documents.sentences import assembled, split_paragraph
from nmt.inference.documents import sentences_in
from nmt.text.spans import PLACEHOLDERS
from nmt.text.tokenizers import Tokenizers
from tests.support import config_of, lines_of

INVENTED = ["zork", "Zork", "7", "10", "2031", ".", "-", "<", "*", "#", "|", "[", "_", "\ufffd", *PLACEHOLDERS[::5]]


@cache
def demo_tokenizers(placeholders=True):
    sources, targets = zip(*(line.split("\t") for line in lines_of(DEMO)[2:600]), strict=True)
    config = config_of("tokenizer=subword", "tokenizer.vocab_size=700").tokenizer
    return Tokenizers.train(sources, targets, config, placeholders)


def shouting(sentence):
    """Puts the text into capitals."""
    return re.sub(r"[\U000fc000-\U000fffff].*?\ufdef|.", lambda x: x[0] if x[0][1:] else x[0].upper(), sentence)


def scrambled(read, rng):
    """What a very bad model might write, and its attention: words are shuffled, dropped, doubled and invented."""
    words = [word for word in read.split() for _ in range(rng.choice((0, 1, 1, 1, 2)))]
    words += ["zork", *rng.choices(INVENTED, k=rng.randrange(4))]
    rng.shuffle(words)
    return words, np.random.default_rng(rng.randrange(999)).dirichlet([0.3] * len(read.split()), len(words))


def scrambling(seed, placeholders=True):
    """A translator around such a model."""
    rng, protector = random.Random(seed), Protector(demo_tokenizers(placeholders), None)

    def translate(marked):
        if (sentence := protector.in_document(marked, aligned=True)).copied is not None:
            return sentence.copied
        words, attention = scrambled(sentence.read, rng)
        return restored(sentence, " ".join(words), sentence.read.split(), words, attention, lambda _: False).text

    return translate


def translated(name, data, translate=shouting, to="en", encoding="utf-8"):
    """The file, the sentences that were translated, and the note on the rest."""
    document = open_document(name, data if isinstance(data, bytes) else data.encode(), encoding, "it")
    paragraphs = [
        split_paragraph(text, "it", lambda part: len(part) > 400, lambda _: False) for text in document.segments
    ]
    sentences = [sentence.text for sentence in sentences_in(paragraphs)]
    translations = map(translate, sentences)
    segments = [assembled(pieces, translations) for pieces in paragraphs]
    assert all(map(has_same_codes, document.segments, segments))
    return document.write(segments, to), list(map(plain, sentences)), document.note


def view(name, data):
    """A file's structure and its text. Inline elements may change places, so siblings are sorted."""
    if name.endswith(".docx"):
        root = etree.fromstring(zipfile.ZipFile(io.BytesIO(data)).read("word/document.xml"))
        kept = "p tbl tr tc hyperlink fldChar instrText fldSimple drawing footnoteReference bookmarkStart sdt oMath"
        tags = [etree.QName(x).localname for x in root.iter(*(f"{{*}}{tag}" for tag in kept.split()))]
        return sorted(tags), " ".join("".join(x.text or "" for x in p.iter("{*}t")) for p in root.iter("{*}p"))
    text = data.decode("utf-8-sig")
    if name.endswith(".srt"):
        cues = pysubs2.SSAFile.from_string(text, "srt")
        return [(x.start, x.end) for x in cues], " ".join(x.plaintext for x in cues)
    if name.endswith(".vtt"):
        cues = webvtt.from_string(text)
        return [(x.identifier, x.start, x.end) for x in cues], " ".join(x.text for x in cues)
    if name.endswith(".txt"):
        return None, text
    page = MarkdownIt().enable(["table", "strikethrough"]).render(text) if name.endswith(".md") else text
    root = html5lib.parse(page, namespaceHTMLElements=False)
    return _skeleton(root), "".join(root.itertext())


def _skeleton(node):
    links = [node.get(name) or "" for name in ("href", "src", "start", "class", "id")]
    code = " ".join("".join(node.itertext()).split()) if node.tag in ("code", "pre", "script", "style") else ""
    return node.tag if isinstance(node.tag, str) else "comment", links, code, sorted(map(_skeleton, node))
