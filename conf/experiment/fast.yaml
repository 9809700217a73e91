# @package _global_
# Cased subwords, a small tied model and beam search, for a short training run.
defaults:
  - override /model: luong
  - override /tokenizer: subword

model:
  attention: additive
  attention_size: 128
  layer_norm: true
  tie_embeddings: all
  dropout: 0.1
  embedding_dropout: ${.dropout}
  hidden_dropout: ${.dropout}
data: {batch_tokens: 3000, placeholders: 0.1}
teacher_forcing: {ratio: 1.0}
loss: {label_smoothing: 0.1}
optimizer: {name: muon, lr: 4.0e-3, betas: [0.9, 0.98], weight_decay: 0.1}
schedule: {name: linear, warmup: 0.05, decay: 0.6}
search: {beam_size: 5, max_length_ratio: 2.0}
trainer: {max_steps: 1000, max_epochs: 40}
