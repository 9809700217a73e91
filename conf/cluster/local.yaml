# @package _global_
# A sweep shares this machine: see jobs.* in train.yaml.
defaults:
  - override /hydra/launcher: nmt
