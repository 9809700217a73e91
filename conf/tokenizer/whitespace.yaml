# For text that is tokenised already: split at spaces and change nothing. word.yaml explains every key.
defaults: [word, _self_]
name: whitespace
lowercase: false
