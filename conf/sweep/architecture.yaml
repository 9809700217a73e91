# @package _global_
# Each architecture at three sizes. A decoder is as wide as the encoder's two directions (bahdanau) or one (luong).
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: bahdanau,luong
      model.encoder_size: 128,256,512
