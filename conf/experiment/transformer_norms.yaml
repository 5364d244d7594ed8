# @package _global_
# Which scheme trains a small GPT best?
# Source: Zhu et al. 2025 (dynamic tanh), and the paper of Derf.
# Run time: about 4 minutes on two cores.
grid:
  data: shakespeare
  data.context: 32
  model.width: 64
  norm: [layer, rms, dynamic_tanh, derf, batch]
  batch_size: 16
  max_steps: 300
  eval_points: 6
  lr: search
  seed: auto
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
  question: Which scheme trains a small GPT best?
