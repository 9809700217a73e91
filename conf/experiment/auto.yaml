# @package _global_
# For a corpus of your own. What says auto is chosen from the corpus, or after training on the validation split.
defaults: [fast, _self_]

select_by: auto
members: auto
tokenizer: {vocab_size: auto, dropout: auto}
model:
  attention: general
  embedding_size: auto
  encoder_size: auto
  decoder_size: 256
  attention_size: auto
  dropout: auto
  lexical: true
data: {batch_tokens: auto, joined: auto, names: auto, placeholders: auto, aligned: auto}
loss: {rdrop: auto, guide: auto, sampled: true}
optimizer: {weight_decay: 0.15, average: 0.99}
schedule: {decay: 0.75}
search: {no_repeat_ngram: 4, beam_size: auto, mbr_samples: auto, mbr_beta: auto, length_penalty: auto}
bleu: {lowercase: false}
trainer: {max_steps: auto, max_epochs: -1}
