# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      teacher_forcing.ratio: 0,0.5,1
