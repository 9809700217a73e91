# @package _global_
# Trains a pretrained translator further. Needs the extra: pip install -e '.[finetune]'
defaults:
  - override /model: pretrained

select_by: val/chrf
data: {batch_tokens: 500}
teacher_forcing: {ratio: 1.0}
loss: {label_smoothing: 0.1}
optimizer: {name: adamw, lr: auto, weight_decay: 0.01}   # 1e-3 for T5 and for adapters, and otherwise 1e-4
schedule: {name: linear, warmup: 0.05, decay: 0.95}
search: {beam_size: 4, max_length_ratio: 3.0}
bleu: {lowercase: false}
trainer: {max_epochs: 4}
