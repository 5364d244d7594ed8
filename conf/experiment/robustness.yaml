# @package _global_
# Does batch norm cost robustness to noise and attacks?
# Source: Galloway et al. 2019.
# Run time: about 5 minutes on two cores.
grid:
  data: mnist
  data.train_size: 20000
  model: cnn
  norm: [none, batch, group]
  epochs: 1
  eval_points: 5
  lr: search
  seed: range(5) # given, because seed=auto would settle the clean accuracy, which is not the question
paper:
  data: cifar10
  data.train_size: null
  model: vgg16
  lr: [0.01, 0.1]
  batch_size: 128
  epochs: 150
  eval_points: 20
  seed: range(3)
stages:
  - grid: {}
  - evaluate:
      evaluation: [noise, fgsm, pgd]
report:
  question: Does batch norm cost robustness to noise and attacks?
  lead: noise & fgsm & pgd
