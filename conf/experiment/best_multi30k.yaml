# @package _global_
# The best recipe for Multi30K, whose few long sentences are soon learnt by heart.
defaults: [best, _self_]

model: {dropout: 0.25}
loss: {rdrop: 1.5}
trainer: {max_steps: 3200}
