seed: 42
test: false
resume: null
init_from: null
save_every_minutes: 10.0
data:
  preset: demo
  path: /tmp/nmt/pairs.tsv
  train: null
  val: null
  test: null
  source_lang: null
  target_lang: null
  columns: null
  encoding: utf-8
  delimiter: null
  quoted: null
  ratios:
  - 0.8
  - 0.1
  - 0.1
  split_by: hash
  seed: 42
  max_examples: null
  max_source_tokens: null
  max_target_tokens: null
  batch_size: 16
  batch_tokens: null
  export: null
  drop: []
  extra: {}
  both_ways: false
  temperature: 1.0
  joined: 0.0
  names: 0.0
  placeholders: 0.0
  tests: {}
  train_share: 1.0
tokenizer:
  name: word
  lowercase: true
  joint: false
  min_freq: 2
  vocab_size: null
  dropout: 0.0
  extend: auto
model:
  architecture: transformer
  attention: additive
  cell: lstm
  embedding_size: 8
  encoder_size: 256
  decoder_size: 512
  attention_size: 256
  encoder_layers: 1
  decoder_layers: 1
  layer_norm: false
  tie_embeddings: target
  dropout: 0.1
  embedding_dropout: 0.1
  hidden_dropout: 0.1
  output_dropout: 0.0
  word_dropout: 0.0
  source_vectors: null
  target_vectors: null
  options:
    heads: 2
    feedforward_size: 8
  lexical: false
  scale_scores: true
  name: null
  lora: 0
  pretrained: null
teacher_forcing:
  ratio: 1.0
  final_ratio: null
loss:
  label_smoothing: 0.1
  rdrop: 0.0
  sampled: false
optimizer:
  name: adam
  lr: 0.02
  betas:
  - 0.9
  - 0.98
  weight_decay: 0.0
  average: 0.9
schedule:
  name: constant
  warmup: 0.0
  decay: 0.6
  factor: 0.5
  patience: 2
early_stopping:
  patience: null
  monitor: val/bleu
search:
  beam_size: 1
  beam_margin: 3.0
  length_penalty: 1.0
  max_length: 8
  max_length_ratio: 3.0
  replace_unknown: true
  no_repeat_ngram: 0
  mbr_samples: 0
  mbr_beta: 1.0
  sample: false
  seed: 0
bleu:
  lowercase: true
  tokenize: null
speed:
  fast_path: true
  cuda_graphs: false
  max_graphs: 48
jobs:
  per_gpu: 1
  cores: null
trainer:
  max_epochs: -1
  accelerator: cpu
  devices: 1
  precision: 32-true
  gradient_clip_val: 1.0
  accumulate_grad_batches: 1
  log_every_n_steps: 20
  num_sanity_val_steps: 0
  logger: false
  max_steps: 40
select_by: val/bleu
review_pairs: 0
callbacks: {}
loggers: {}
teacher: null
teacher_beam: null
prune: null
auto: []
