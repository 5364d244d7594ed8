# @package _global_
# With each scheme at its best rate, what accuracy does it give for its cost?
# Source: none compares them all; the nearest is Salimans & Kingma 2016.
# Run time: about 8 minutes on two cores.
grid:
  data: mnist
  data.train_size: 8000
  data.val_size: 2000
  model: cnn
  model.width: 8
  norm: "glob(*,exclude=[sync_batch,original])" # on one device, sync_batch is batch
  optimizer: adam
  batch_size: 32
  epochs: 1
  eval_points: 4
  lr: search
  seed: auto
  max_seeds: 10
paper: # Salimans & Kingma's data, optimizer and length
  data: cifar10
  data.train_size: null
  data.val_size: auto
  data.scaling: whiten
  data.augment: false
  model: vgg11
  model.width: 64
  lr: [0.0003, 0.001, 0.003, 0.01]
  batch_size: 100
  epochs: 200
  eval_points: 20
  seed: range(3)
report:
  question: With each scheme at its best rate, what accuracy does it give for its cost?
  lead: accuracy_vs_cost
