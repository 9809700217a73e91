# Words and punctuation marks.
name: word
lowercase: true
joint: false        # one vocabulary for both languages
min_freq: 2         # word, whitespace: rarer tokens become <unk>
vocab_size: null    # at most this many entries
dropout: 0.0        # subword: chance that a training piece is split into the two it was merged from
model: null         # a SentencePiece model of your own, or [source_model,target_model]
extend: auto        # with init_from, add the new corpus's tokens: true | false | auto (those that it cannot write)
