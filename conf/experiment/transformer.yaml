# @package _global_
# A small Transformer baseline, on cased subwords, with Muon and beam search.
defaults:
  - override /model: transformer
  - override /tokenizer: subword

model: {tie_embeddings: all, dropout: 0.2}
tokenizer: {vocab_size: 6000}
data: {batch_tokens: 3000, placeholders: 0.1}
optimizer: {name: muon, lr: 5.0e-3, weight_decay: 0.1, average: 0.995}
schedule: {warmup: 0.04, decay: 0.7}
search: {beam_size: 5, length_penalty: 1.5, max_length_ratio: 2.0}
trainer: {max_steps: 4500, max_epochs: 100}
