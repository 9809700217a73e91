# SentencePiece BPE, which restores text exactly. word.yaml explains every key.
defaults: [word, _self_]
name: subword
lowercase: false
joint: true
vocab_size: 4000
