"""Where sentences end. The page's test takes its cases from here."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt.documents.sentences import split_paragraph, split_sentences
from nmt.text.subwords import words_of

SPLIT = [
    ("it", ["L'ho visto un anno fa. ", "Il cane è nero."]),
    ("it", ["Non lo so. ", "No. ", "Está bien. ", "Yo soy Juan."]),
    ("it", ["ho fame. ", "il cane è nero. ", "dove sei?"]),
    ("it", ["Ho fame. ", "3 persone sono qui."]),
    ("it", ['"Ho fame. ', 'Dove sei?" ', "«Sono qui. ", "Vieni!» ", "(Va bene. ", "Arrivo.)"]),
    ("it", ["Il dott. Neri e la sig.ra G. Rossi sono a p. 3 di www.a.It/B. ", "Ha 1.250 libri!"]),
    ("it", ['"Perché?" chiese lei... poi uscì. ', "So do I. ", "It is 5 p.m. now, etc. and so on."]),
    ("it", ["« Bonjour ! » ", "Ça va ? ", "Oui."]),
    ("it", ["你好。", "再见！", "ខ្ញុំឃ្លាន។", "ང་ལྟོགས། ", "मैं ठीक हूँ। ", "كيف حالك؟ ", "ᎣᏏᏲ. ", "Ꮟ."]),
    ("de", ["Am 3. Mai kam z. B. Dr. Weber. ", "„Gut.“ ", "Ende"]),
    ("it", ["☐ Sì ", "☐ No"]),
    ("el", ["Πού είσαι; ", "Εδώ."]),
]
PIECES = [
    "a.b@example.org",
    "{a. b}",
    "18:30",
    "👩‍👩‍👧",
    "ba",
    "Ca da",
    "字",
    "。",
    ".",
    "? ",
    ", ",
    " ",
    "\t",
    "\n",
    '"',
    "7",
]


@pytest.mark.parametrize("language, sentences", SPLIT)
def test_sentences_end_where_a_reader_ends_them(language, sentences):
    assert split_sentences("".join(sentences), language) == sentences


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.integers(3, 99))
def test_the_pieces_are_the_whole_text(text, longest):
    pieces = split_paragraph(text, "en", lambda part: len(part) > longest, lambda _: False)
    assert "".join(piece if isinstance(piece, str) else piece.text for piece in pieces) == text
    assert not any("\n" in piece.text for piece in pieces if not isinstance(piece, str))


def test_pieces_merge_into_words_and_bytes_into_characters():
    tokens = ["▁L", "'", "ami", "co", ",", "▁", "<0xC3>", "<0xA8>", "▁qui", "▁你好", "世界", "<eos>"]
    words = [("L'amico", [0, 1, 2, 3]), (",", [4]), ("è", [5, 6, 7]), ("qui", [8]), ("你好", [9]), ("世界", [10])]
    assert words_of(tokens) == [*words, ("<eos>", [11])]
