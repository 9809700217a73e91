# @package _global_
# The fast recipe's model, trained for longer and regularised more.
defaults: [fast, _self_]

model: {dropout: 0.15}
loss: {rdrop: 1.0}
optimizer: {weight_decay: 0.2, average: 0.99}
schedule: {decay: 0.75}
trainer: {max_steps: 2500, max_epochs: 60}
