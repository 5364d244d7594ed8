# @package _global_
# Does batch norm help by removing covariate shift, or by smoothing the loss?
# Source: Santurkar et al. 2018.
# Run time: about 4 minutes on two cores.
defaults:
  - override /probes: full
grid:
  data: cifar10
  data.augment: false
  model: vgg11
  model.width: 8
  norm: [none, batch, noisy_batch]
  init: xavier
  optimizer.momentum: 0
  schedule: constant
  lr: 0.1
  batch_size: 128
  max_steps: 1000
  eval_points: 10
  seed: range(6)
paper:
  model: vgg16
  model.width: 64
  max_steps: 15000
  eval_points: 20
report:
  question: Does batch norm help by removing covariate shift, or by smoothing the loss?
  lead: curves::val_accuracy & smoothness::beta & covariate_shift:block6.layer:cosine
