# Eole's WMT17 settings, scaled down to Transformer-Tiny, the best published small model for Multi30K.
# time_to_quality.py sets train_steps, so that the cosine ends when the time does.
seed: 42
save_data: data
src_vocab: eole.vocab
tgt_vocab: eole.vocab
share_vocab: true
overwrite: true
report_every: 25
valid_metrics: [BLEU]
inference: {max_length: 80}
transforms: [sentencepiece]
transforms_configs:
  sentencepiece: {src_subword_model: pieces.model, tgt_subword_model: pieces.model}
data:
  corpus_1: {path_src: train.en, path_tgt: train.de}
  valid: {path_src: val.en, path_tgt: val.de}
model:
  architecture: transformer
  layers: 4
  heads: 4
  hidden_size: 128
  transformer_ff: 256
  share_embeddings: true
  share_decoder_embeddings: true
  embeddings: {word_vec_size: 128, position_encoding_type: SinusoidalInterleaved}
training:
  model_path: eole-model
  save_checkpoint_steps: 1000000
  valid_steps: 500
  valid_batch_size: 2048
  bucket_size: 32768
  num_workers: 0
  log_attention_entropy: false
  compute_dtype: bf16  # fp32 on a processor that lacks it
  batch_type: tokens
  batch_size: 2048
  normalization: tokens
  optim: adamw
  adam_beta2: 0.98
  weight_decay: 0.05
  learning_rate: 0.004
  decay_method: cosine
  warmup_steps: 500
  max_grad_norm: 1
  dropout: [0.15]
  attention_dropout: [0.0]
  label_smoothing: 0.1
  param_init_method: xavier_uniform
