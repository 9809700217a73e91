# @package _global_
# Would more data help? Each job trains on twice as much as the one before, and all have one test set.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.train_share: 0.125,0.25,0.5,1
