# @package _global_
# Does batch norm speed up a sigmoid network, and steady the inputs of its sigmoids?
# Source: Ioffe & Szegedy 2015, figure 1. The paper gives no learning rate or initial deviation.
# Run time: about 3 minutes on two cores.
grid:
  data: mnist
  data.scaling: binarize
  activation: sigmoid
  norm: [none, batch]
  init: normal
  init.scale: 0.1
  optimizer.momentum: 0
  schedule: constant
  lr: 0.1
  batch_size: 60
  max_steps: 50000
  seed: range(10)
  eval_points: 50
  probes.percentiles.points: 51
  probes.percentiles.samples: 1000
paper: # the default is the published protocol already
  seed: range(20)
report:
  question: Does batch norm speed up a sigmoid network, and steady the inputs of its sigmoids?
  lead: curves::val_accuracy & percentiles:last
