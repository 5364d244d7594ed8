# @package _global_
# Does a transformer need a warm-up with its norms after the residual, and with them before it?
# Source: Xiong et al. 2020.
# Run time: about 6 minutes on two cores.
grid:
  data: shakespeare
  data.context: 32
  model.width: 64
  model.depth: 6
  model.norm_at: [pre, post]
  schedule.warmup: [0, 0.2]
  batch_size: 16
  max_steps: 300
  eval_points: 6
  lr: search
  seed: auto
paper: # nanoGPT's GPU model
  data.context: 256
  model.width: 384
  model.heads: 6
  model.depth: 12
  dropout: 0.2
  batch_size: 64
  max_steps: 5000
  eval_points: 20
report:
  question: Does a transformer need a warm-up with its norms after the residual, and with them before it?
  compare: model.norm_at,schedule.warmup
  lead: loss_vs_lr
