"""Made-up pairs that teach copying."""

import random

import pytest

from nmt.corpus.made_up import pairs_with_names, share_with_names
from nmt.corpus.pairs import Corpus
from nmt.text.alphabet import Alphabet


def corpus_of(*pairs):
    return Corpus([source for source, _ in pairs], [[target for _, target in pairs]])


def test_both_sides_gain_the_same_names_and_keep_their_own_words_in_order():
    pairs = ("ᎣᏏᏲ ᏙᎯᏧ ᏂᎯ", "hello, how are you"), ("ᏩᏙ ᎤᏣᏘ", "thank you very much")
    made, names = pairs_with_names(corpus_of(*pairs), 300, random.Random(0)), set()
    own = {word for pair in pairs for side in pair for word in side.split()}
    for sides in zip(made.sources, made.targets, strict=True):
        assert tuple(" ".join(word for word in side.split() if word in own) for side in sides) in pairs
        in_source, in_target = (sorted(word for word in side.split() if word not in own) for side in sides)
        assert in_source == in_target != []
        names.update(in_source)
    assert {"Thank", "Hello", "TH"} <= names and any(map(str.isdigit, names))
    assert all(map(str.isascii, names))  # a rare Cherokee word is to be translated, not copied


def test_scripts_without_capitals_get_numbers_alone():
    made = pairs_with_names(corpus_of(("شكرا", "धन्यवाद")), 20, random.Random(0))
    assert all(word.isdigit() or word == "धन्यवाद" for target in made.targets for word in target.split())
    assert all(len(target.split()) > 1 for target in made.targets)


def test_a_name_counts_only_if_both_sides_have_it():
    kept = ("ᎠᏗᏍᎬᎢ Émile.", "Émile said."), ("costa 20€", "it costs €20")
    translated = ("Paolo dorme", "Paul sleeps"), ("no, in casa", "no, in the house"), ("A casa", "A house")
    corpus = corpus_of(*kept, *translated)
    assert share_with_names(corpus, Alphabet(("Latn",), "")) == pytest.approx(1 / 5)  # a number gets a placeholder
    assert share_with_names(corpus, Alphabet(("Cher",), "")) == 0  # and so does a name in another script
