# @package _global_
# Which schemes survive a small batch?
# Source: Wu & He 2018 and Ioffe 2017.
# Run time: about 5 minutes on two cores.
grid:
  data: mnist
  data.train_size: 10000
  norm: [batch, renorm, group, layer]
  norm.groups: 4
  lr: search
  seed: auto
  max_seeds: 10
paper: # with CIFAR-10 in place of ImageNet
  data: cifar10
  data.train_size: null
  model: resnet56
  norm.groups: auto
  schedule: step
  schedule.milestones: "[0.3,0.6,0.9]"
  weight_decay: 0.0001
  seed: range(3)
stages:
  - grid: # one pass over the data; the searched rate is that of a batch of 32, and others take it in proportion
      batch_size: [1, 2, 4, 8, 32, 128]
      lr_scaling: linear
      lr_reference_batch: 32
      epochs: 1
    paper:
      batch_size: [1, 2, 4, 8, 16, 32]
      lr: 0.025
      epochs: 100
  - grid: # one pass would be too few steps, so these take the steps of batch 128
      batch_size: [1000, full]
      max_steps: 78
      eval_points: 6
      seed: range(5)
    paper:
      batch_size: [256, 1024]
      lr: 0.1
      max_steps: 35000
      eval_points: 20
report:
  question: Which schemes survive a small batch?
  lead: accuracy_vs_batch_size
