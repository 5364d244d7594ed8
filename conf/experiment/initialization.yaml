# @package _global_
# Does a norm make the scale of the initial weights matter less?
# Source: Ioffe & Szegedy 2015.
# Run time: about 2 minutes on two cores.
grid:
  data: mnist
  norm: [none, batch, layer, weight]
  init.scale: [0.01, 0.1, 1, 10, 100] # times Kaiming's deviation
  epochs: 1
  lr: search
  seed: auto
  max_seeds: 10
paper: # the same question for a deep network
  data: cifar10
  model: vgg16
  lr: [0.003, 0.01, 0.03, 0.1]
  batch_size: 128
  epochs: 30
  seed: range(3)
report:
  question: Does a norm make the scale of the initial weights matter less?
  lead: accuracy_vs_init.scale
