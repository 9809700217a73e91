# @package _global_
# Searches for the best validation score (select_by). Needs the extra: pip install -e '.[optuna]'
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 24
    n_jobs: 4         # trials proposed at once; set it to the number of GPUs
    sampler: {seed: 0}  # the same trials again, so that a second start skips the finished ones
    params:
      optimizer.lr: tag(log, interval(2e-4, 5e-3))
      model.dropout: range(0.0, 0.5, 0.1)
      teacher_forcing.ratio: choice(0.5, 0.75, 1.0)
