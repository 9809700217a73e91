# @package _global_
# The fast recipe's model, trained for longer and regularised more.
defaults: [fast, _self_]

model: {dropout: 0.2}
tokenizer: {dropout: 0.05}
data: {batch_tokens: 4000}
loss: {rdrop: 1.0}
optimizer: {weight_decay: 0.2, average: 0.997}
schedule: {decay: 0.75}
trainer: {max_steps: -1, max_epochs: 26}
