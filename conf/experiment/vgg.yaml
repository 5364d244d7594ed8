# @package _global_
# What do batch norm and augmentation each add to VGG on CIFAR-10?
# Source: Santurkar et al. 2018, and kuangliu/pytorch-cifar.
# Run time: about 5 minutes on two cores.
grid: # few images, seen so often that the network overfits and augmentation has something to do
  data: cifar10
  data.train_size: 2000
  data.val_size: 2000
  data.augment: [false, true]
  model: vgg11
  model.width: 8
  norm: [none, batch]
  epochs: 30
  eval_points: 6
  lr: search
  seed: auto
  max_seeds: 10
paper:
  data.train_size: null
  data.val_size: auto
  model: vgg16
  model.width: 64
  lr: [0.01, 0.1]
  weight_decay: 0.0005
  batch_size: 128
  epochs: 200
  eval_points: 20
  seed: range(3)
report:
  question: What do batch norm and augmentation each add to VGG on CIFAR-10?
  compare: norm,data.augment
  lead: curves
