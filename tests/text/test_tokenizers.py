from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from nmt.corpus.downloads import DEMO
from nmt.text import BOS, EOS, PAD, UNK, evenly
from nmt.text.normalize import clean, visible
from nmt.text.tokenizers import Sequences, Tokenizers
from nmt.text.words import WordTokenizer
from tests.support import call, config_of, lines_of, train

SENTENCES = [cell for line in lines_of(DEMO)[2:400] for cell in line.split("\t")]
TEXT = st.lists(st.one_of(st.text(max_size=5), st.sampled_from(["<pad>", "<eos>", "<0x41>", "▁", " ", "il", "猫"])))
WORDS = WordTokenizer([], lowercase=True)


@cache
def tokenizer(name):
    config = config_of(f"tokenizer={name}", "tokenizer.vocab_size=500").tokenizer
    trained = Tokenizers.train(SENTENCES, SENTENCES + ["<pad> <eos> <bos>"] * 9, config)
    return Tokenizers.from_state(trained.state()).target


@pytest.mark.parametrize(
    "text",
    [
        "i don't think tom's well-known book costs $3.50.",
        '"wait," he said (twice): it\'s 2:30 p.m. on may 5, 1990!',
        "l'amico vuole un po' di caffè, e costa 3,50 euro.",
        "the boys' room is james's, 100% of it...",
        "he said 'hello there' to me, and i don't mind.",
        "dov'è l'altra metà dell'isola?",
        "¿dónde está? ¡aquí!",
        "नमस्ते दुनिया।",
        "ውሃው ቀዝቃዛ ነው። አዎ፣ ደህና ነህ፧",
        "پانی ٹھنڈا ہے۔",
        "ཆུ་གྲང་མོ།",
    ],
)
def test_words_join_back_into_text(text):
    assert WORDS.join(WORDS.split(text)) == text


def test_words_are_normalised_and_keep_their_combining_marks():
    assert WORDS.split("DON’T  ﬁx") == ["don", "'", "t", "fix"]
    assert WORDS.split("नमस्ते दुनिया") == ["नमस्ते", "दुनिया"]


def test_rare_words_are_unknown_and_common_ones_come_first():
    words = WordTokenizer.train(["b a a", "c a b"], config_of().tokenizer)
    assert words.encode("a b c") == [4, 5, UNK]


@pytest.mark.parametrize("name", ["word", "whitespace", "subword"])
@given(parts=TEXT)
def test_no_text_pads_starts_or_ends_a_sentence(name, parts):
    text = clean("".join(parts))
    ids = tokenizer(name).encode(text)
    assert not {PAD, BOS, EOS} & set(ids)
    assert len(ids) == len(tokenizer(name).split(text))


@pytest.mark.parametrize("name", ["whitespace", "subword"])
@given(parts=TEXT)
def test_text_is_restored_exactly(name, parts):
    text = clean("".join(parts))
    assert tokenizer(name).join(tokenizer(name).split(text)) == visible(text, "\u200b" if name == "subword" else " ")


@given(chance=st.floats(0.2, 0.9), seed=st.integers(0, 99))
def test_subword_dropout_splits_pieces_and_keeps_the_text(chance, seed):
    subwords = tokenizer("subword")
    whole = Sequences.of(map(subwords.encode, SENTENCES[:20]))
    split = whole.with_pieces_split(subwords.halves(), chance, np.random.default_rng(seed))
    assert len(split.ids) > len(whole.ids)
    for text, ids in zip(SENTENCES[:20], np.split(split.ids, split.offsets[1:-1]), strict=True):
        assert ids[-1] == EOS
        assert subwords.join([subwords.vocabulary[i] for i in ids[:-1]]) == text


@pytest.mark.parametrize("name", ["word", "whitespace", "subword"])
def test_invisible_characters_are_no_letters_but_joiners_and_word_breaks_are(name):
    encode, split = tokenizer(name).encode, tokenizer(name).split
    assert encode("\u200eil gat\xadto \u202b è ne\u2060ro\u200b?\u202c") == encode("il gatto è nero?")
    assert split("می\u200cروم") != split("میروم") and split("क्\u200dष") != split("क्ष")
    thai = "น้ำ\u200bเย็น"
    assert tokenizer(name).join(split(thai)) == thai if name == "subword" else len(split(thai)) == 2
    assert encode("\u200e")


def test_a_stored_vocabulary_goes_on_reading_the_invisible_characters_that_it_learnt():
    assert WordTokenizer(["gat", "\xad", "to"], True).encode("gat\xadto") == [4, 5, 6]


def test_more_characters_than_the_vocabulary_has_room_for():
    texts = ["".join(chr(0x4E00 + (7 * line + n) % 900) for n in range(12)) for line in range(400)]
    subwords = Tokenizers.train(
        texts, texts, config_of("tokenizer=subword", "tokenizer.vocab_size=500").tokenizer
    ).target
    assert len(subwords.vocabulary) <= 500 and all(subwords.join(subwords.split(text)) == text for text in texts)


@pytest.mark.parametrize(
    "texts",
    [
        ["i don’t know tom’s room.", "it’s “fine”, isn’t it?"],
        ["ᎣᏏᏲ, ᏙᎯᏧ?", "ᎣᏍᏓ ᏑᎾᎴᎢ."],
        ["où es-tu ?", "« viens ici ! » dit-il : c’est l’heure."],
        ["ne+ki 10² p+ta.", "m+k+ 'aku ne+ki."],
        ["i don &apos;t know .", "it is a well @-@ known fact , isn &apos;t it ?"],
    ],
)
def test_words_are_written_with_the_corpuss_own_spelling_and_spacing(texts):
    learnt = Tokenizers.train(["a"], texts * 3, config_of().tokenizer)
    words = Tokenizers.from_state(learnt.state()).target
    assert [words.join([words.vocabulary[index] for index in words.encode(text)]) for text in texts] == texts
    assert words.encode(texts[0].lower().replace("’", "'")) == words.encode(texts[0])


def test_characters_are_single_and_spell_any_text():
    characters, text = tokenizer("char"), "Il gatto è 猫!"
    assert [characters.vocabulary[x] for x in characters.encode("Il gatto")] == list("▁Il▁gatto")
    assert characters.join([characters.vocabulary[x] for x in characters.encode(text)]) == text


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_the_users_sentencepiece_model_cuts_as_it_always_does_and_is_stored_in_the_run(kind, corpus):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_prefix="own", vocab_size=150, model_type=kind, character_coverage=1
    )
    theirs = sentencepiece.SentencePieceProcessor("own.model")
    config = config_of("tokenizer=subword", f"tokenizer.model={Path('own.model').absolute()}").tokenizer
    ours = Tokenizers.from_state(Tokenizers.train(["a"], ["b"], config).state()).target
    for sentence in SENTENCES[:50]:
        pieces = [ours.vocabulary[x] for x in ours.encode(sentence)]
        assert pieces == theirs.encode(sentence, out_type=str) and ours.join(pieces) == sentence
    train("run", corpus, "tokenizer=subword", "tokenizer.model=own.model", "trainer.max_steps=1", "test=false")
    Path("own.model").unlink()
    assert call("translate", "run", "ba ca").code == call("train", "resume=run", "trainer.max_steps=2").code == 0


@pytest.mark.parametrize("items", [0, 499, 500, 501, 999, 5000])
def test_an_even_sample_is_as_large_as_its_limit_allows(items):
    sample = evenly(range(items), 500)
    assert len(set(sample)) == len(sample) == min(items, 500) and len(set(np.diff(sample))) <= 2
