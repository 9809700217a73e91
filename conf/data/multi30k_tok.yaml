# The lower-cased, tokenised Multi30K that published scores use. Score it with bleu.tokenize=none.
defaults: [multi30k, _self_]
preset: multi30k_tok
