preset: null          # the corpus to use when neither path nor train is given
path: null            # a file, archive or URL of pairs, split at random
train: null           # or fixed splits: each a pairs file, or [source_file,target_file,further_references...]
val: null
test: null            # may also accompany path
tests: {}             # further test sets, as in +data.tests.news=news.tsv; their sentences stay out of training

source_lang: null     # a code such as it, hch, pt_BR or zho_Hans; null takes it from a header or the files' names
target_lang: null
columns: null         # [source,target]: names from the header, or numbers that count from zero
encoding: utf-8
delimiter: null       # null finds it: tab, |||, comma, semicolon or |
quoted: null          # whether "..." around a cell is CSV quoting; null finds out

ratios: [0.8, 0.1, 0.1]
split_by: hash        # hash (no sentence in two splits, and edits keep the rest in place) | pair | sentence
seed: 42
folds: null           # cross-validation: cut the corpus into this many folds, ...
fold: 0               # ... and test on this one, counted from 0; sweep it with -m data.fold=0,1,2
max_examples: null    # a random subset: of the corpus, over its three splits, or of a fixed train split
train_share: 1.0      # train on this share of the train split; a smaller share lies inside a larger one
drop: []              # training pairs to leave out: duplicates, copies, lengths, script, swapped, garbled, entities, fillers
max_source_tokens: null   # longer pairs leave the train split only
max_target_tokens: null

# Further training corpora, as in +data.extra.bible.path=bible.tsv. Beside path, each takes weight, tag, val,
# synthetic, its own languages, the four reading keys and max_examples; or monolingual, target text to back-translate;
# or sources, source text for the teacher to translate.
extra: {}
both_ways: false      # also train from the target language into the source language
temperature: 1.0      # a corpus of n pairs gets a share in proportion to weight * n ** (1 / temperature)
joined: 0.0           # for each training pair, add this many that join several, to teach long sentences
names: 0.0            # and this many with made-up names and numbers on both sides, to teach copying
placeholders: 0.0     # and this many with placeholders for numbers, names and terms; needs subwords or characters
aligned: 0.0          # and this many from the word alignment: stretches of pairs, and pairs with stretches swapped

batch_size: 64        # pairs, over all devices
batch_tokens: null    # if set, batches hold this many padded target tokens instead; typing batch_size unsets it
export: null          # a folder: write the three splits there as text
