# @package _global_
# On new data, should batch norm's statistics adapt or stay frozen?
# Source: Wu & Johnson 2021.
# Run time: about 3 minutes on two cores.
grid:
  model: cnn
  seed: range(10) # given, because each run starts from the weights of its own seed
paper: # a deep network, from CIFAR-100 to CIFAR-10
  model: resnet56
  weight_decay: 0.0005
stages:
  - grid:
      data: mnist
      epochs: 1
    paper:
      data: cifar100
      lr: 0.1
      batch_size: 128
      epochs: 100
  - grid:
      data: fashion_mnist
      data.train_size: 2000
      init_from: previous
      norm: [batch, frozen]
      batch_size: [2, 32]
      lr: search
      epochs: 3
      eval_points: 6
    paper:
      data: cifar10
      data.train_size: 5000
      lr: [0.001, 0.003, 0.01]
      epochs: 30
report:
  question: On new data, should batch norm's statistics adapt or stay frozen?
  lead: accuracy_vs_batch_size
