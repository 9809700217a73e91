# One token for each character. word.yaml explains every key.
defaults: [word, _self_]
name: char
lowercase: false
joint: true
