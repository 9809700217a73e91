# @package _global_
# A pre-norm Transformer. bahdanau.yaml explains the keys; those of the recurrent models alone are refused.
defaults:
  - bahdanau@model
  - _self_

model:
  architecture: transformer
  embedding_size: 128     # the width of every layer
  encoder_layers: 4
  decoder_layers: 4
  tie_embeddings: target
  dropout: 0.1
  hidden_dropout: ${.dropout}   # on each sublayer's output
  options: {heads: 4, feedforward_size: 256}

# A Transformer needs these to train well.
teacher_forcing: {ratio: 1.0}
loss: {label_smoothing: 0.1}
optimizer: {lr: 2.0e-3, betas: [0.9, 0.98]}
schedule: {name: linear, warmup: 0.05}
