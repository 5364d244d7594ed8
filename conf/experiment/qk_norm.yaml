# @package _global_
# Does QK-norm make a transformer less sensitive to its learning rate?
# Source: Wortsman et al. 2023, whose seven rates these are.
# Run time: about a minute on two cores.
grid:
  data: shakespeare
  data.context: 32
  model.width: 64
  model.qk_norm: [false, true]
  batch_size: 16
  max_steps: 300
  eval_points: 6
  lr: [0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
  seed: range(3)
paper: # nanoGPT's GPU model
  data.context: 256
  model.width: 384
  model.heads: 6
  model.depth: 6
  dropout: 0.2
  batch_size: 64
  max_steps: 5000
  eval_points: 20
report:
  question: Does QK-norm make a transformer less sensitive to its learning rate?
  compare: model.qk_norm
  lead: loss_vs_lr
