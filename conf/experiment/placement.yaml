# @package _global_
# Does batch norm belong before or after the activation and dropout, and is dropout still needed?
# Source: Li et al. 2019, and the caffenet-benchmark.
# Run time: about 6 minutes on two cores.
defaults:
  - override /probes: full
grid: # few images for a wide network, which then overfits and gives dropout something to do
  data: mnist
  data.train_size: 2000
  model.width: 256
  norm: batch
  placement: [norm_act_drop, act_norm_drop, drop_norm_act, act_drop_norm] # with ReLU, the other two are among these
  dropout: [0, 0.2, 0.5]
  epochs: 40
  eval_points: 8
  lr: search
  seed: auto
paper: # Li et al.'s PreResNet-110
  data: cifar10
  data.train_size: null
  model: resnet56
  model.width: 16
  model.layers: 110
  model.preactivation: true
  lr: 0.1
  schedule: step
  weight_decay: 0.0001
  batch_size: 128
  epochs: 164
  eval_points: 20
  seed: range(5)
report:
  question: Does batch norm belong before or after the activation and dropout, and is dropout still needed?
  compare: placement,dropout
  lead: accuracy_vs_dropout
