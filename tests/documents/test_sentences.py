"""Running text: what is split, what is kept, and where it goes back."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt import Translation, Translator
from nmt.documents.sentences import Sentence, protected, restored, split_document
from nmt.text.subwords import words_of
from tests.support import call, finish, start

SPANS = [
    "https://example.org/a_(b)?x=1.&y=2",
    "a.b@example.org",
    "{name}",
    "{{ n }}",
    "%(count)d",
    "18:30",
    "12.450",
    "A320",
]
SPANS += ["HTTPS://A.IT/B", "example.com/a", "altro.org", "%.2f", "%1", "$1200", "+39 055 123 4567", "100%"]
SPANS += ["👩‍👩‍👧", "👍🏽", "🇵🇪", "<b>"]
TEXTS = st.lists(
    st.sampled_from([*SPANS, "ba", "Ca da", "字", ".", "? ", ", ", " ", "\t", "\n", "\r\n", "- ", "7"])
).map("".join)


@given(TEXTS, st.integers(3, 99))
def test_the_pieces_are_the_whole_text(text, longest):
    pieces = split_document(text, "en", lambda part: len(part) > longest)
    assert "".join(piece if isinstance(piece, str) else piece.text for piece in pieces) == text
    assert all("\n" not in piece.text for piece in pieces if isinstance(piece, Sentence))


@pytest.mark.parametrize("span", SPANS[:-4])
def test_a_span_is_protected_whole_and_a_tab_stays(span):
    first, tab, _ = split_document(f"Vedi {span}, ora\tqui", "it", lambda _: False)
    assert (first.read, first.spans, tab) == ("Vedi 10, ora", {"10": span}, "\t")


def test_sentences_end_by_the_languages_rules_and_never_inside_a_span():
    text = "  1. 😀 Il dott. Neri è su www.a.It/B. Ha 10 anni e 1.250 libri! 你好。再见。\n{x} 😀\n"
    pieces = split_document(text, "it", lambda _: False)
    assert [piece.read for piece in pieces if isinstance(piece, Sentence)] == [
        *("Il dott. Neri è su 10.", "Ha 10 anni e 20 libri!", "你好。", "再见。")
    ]
    assert pieces[:2] == ["  1. ", "😀 "] and pieces[-1] == "{x} 😀\n"


@pytest.mark.parametrize(
    "output, attention, expected",
    [
        ("▁I ▁have ▁1 0 .", [0, 0, 0, 0, 0], "I have 12.450."),
        ("▁I ▁have ▁1 0.", [0, 0, 0, 0], "I have 12.450."),
        ("▁I ▁have ▁1 00.", [0, 0, 0.3, 0.3], "I have 12.450."),
        ("▁I ▁have ▁ten .", [0, 0, 0.9, 0], "I have 12.450."),
        ("▁I ▁have ▁books .", [0, 0.1, 0.3, 0], "I have 12.450 books."),
        ("▁I ▁have .", [0, 0.1, 0.9], "I have. 12.450"),
    ],
)
def test_a_span_takes_its_stand_ins_place_or_follows_the_sentence(output, attention, expected):
    tokens, weights = output.split(), np.array([[1 - x, x / 2, x / 2, 0] for x in [*attention, 0]])
    text = "".join(tokens).replace("▁", " ").strip()
    translation = Translation(text, 0, 0, ["▁Ho", "▁1", "0", "<eos>"], [*tokens, "<eos>"], weights)
    assert restored(protected("Ho 12.450"), translation).text == expected


def test_pieces_merge_into_words_and_bytes_into_characters():
    tokens = ["▁L", "'", "ami", "co", ",", "▁", "<0xC3>", "<0xA8>", "▁qui", "▁你好", "世界", "<eos>"]
    assert words_of(tokens) == [
        *[
            ("L'amico", [0, 1, 2, 3]),
            (",", [4]),
            ("è", [5, 6, 7]),
            ("qui", [8]),
            ("你好", [9]),
            ("世界", [10]),
            ("<eos>", [11]),
        ]
    ]


@pytest.mark.parametrize("run", ["trained", "both_ways"])
def test_a_document_keeps_its_lines_and_loses_no_span(run, request):
    translator = Translator.load(request.getfixturevalue(run))
    lines = ["ba ca da! Fa ga ha", "", f"\t- ba {' ca '.join(SPANS)} da\r", " ".join(["ba ca da fa"] * 200)]
    first, blank, marked, long = translator.translate_document("\n".join(lines)).split("\n")
    assert first == " ".join(translator.translate(["ba ca da!", "Fa ga ha"])) and blank == ""
    assert marked.startswith("\t- ") and marked.endswith("\r") and all(marked.count(span) == 1 for span in SPANS)
    assert len(long.split()) > len(translator.translate(lines[3:])[0].split())


def test_the_command_takes_documents_and_line_mode_points_to_them_once(trained):
    text = "  ba ca da! Fa ga ha\n\nba ca da {x}? Ba da\n"
    expected = Translator.load(trained).translate_document(text)
    assert call("translate", trained, "--document", text[:-1]).out == expected
    result = finish(start("translate", trained, stdin=-1, stderr=-1), text)
    assert result.error.count("--document") == 1 and len(result.out.splitlines()) == 3
