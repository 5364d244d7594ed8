# @package _global_
# Where does a norm belong in an LSTM: on the input alone, or on the state too?
# Source: Cooijmans et al. 2017, Laurent et al. 2016 and Ba et al. 2016.
# Run time: about 6 minutes on two cores.
grid:
  model: lstm
  model.width: 48
  model.norm_at: [input, all]
  norm: [none, batch, layer, weight]
  optimizer: rmsprop
  max_steps: 300
  eval_points: 4
  lr: search
  seed: auto
paper: # Cooijmans et al.'s optimizer
  optimizer.momentum: 0.9
  schedule: constant
  lr: 0.001
  max_steps: 100000
  eval_points: 50
  seed: range(3)
stages:
  - grid:
      data: mnist
      data.val_size: 2000
    paper: # their 784 steps
      data.val_size: auto
      model.width: 100
      model.sequence: [pixels, permuted]
      batch_size: 100
  - grid:
      data: shakespeare
      data.context: 32
      batch_size: 32
    paper: # a wide network on longer windows
      data.context: 100
      model.width: 1000
      batch_size: 64
report:
  question: "Where does a norm belong in an LSTM: on the input alone, or on the state too?"
  compare: norm,model.norm_at
