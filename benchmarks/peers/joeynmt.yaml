# JoeyNMT's IWSLT14 settings, scaled down to Transformer-Tiny. It reads fewer epochs in an hour, and so gets less dropout.
name: multi30k
joeynmt_version: 2.3.0
model_dir: joeynmt-model
use_cuda: false
random_seed: 42
data:
  train: train
  dev: val
  dataset_type: plain
  src: &side
    lang: en
    level: bpe
    lowercase: false
    max_length: 100
    voc_file: joeynmt.vocab
    tokenizer_type: sentencepiece
    tokenizer_cfg: {model_file: pieces.model}
  trg: {<<: *side, lang: de}
testing: {beam_size: 1, batch_size: 2048, batch_type: token, max_output_length: 60, eval_metrics: [bleu]}
training:
  optimizer: adamw
  adam_betas: [0.9, 0.98]
  weight_decay: 0.05
  learning_rate: 0.003
  learning_rate_min: 1.0e-8
  scheduling: warmupinversesquareroot
  learning_rate_warmup: 300
  clip_grad_norm: 1.0
  label_smoothing: 0.1
  normalization: tokens
  batch_type: token
  batch_size: 3000  # with padding, which is about half
  shuffle: true
  epochs: 1000
  validation_freq: 300
  logging_freq: 25
  early_stopping_metric: bleu
  overwrite: true
model:
  initializer: xavier_uniform
  embed_initializer: xavier_uniform
  bias_initializer: zeros
  tied_embeddings: true
  tied_softmax: true
  encoder: &stack
    type: transformer
    num_layers: 4
    num_heads: 4
    hidden_size: 128
    ff_size: 256
    dropout: 0.1
    layer_norm: pre
    embeddings: {embedding_dim: 128, scale: true}
  decoder: *stack
