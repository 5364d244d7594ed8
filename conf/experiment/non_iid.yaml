# @package _global_
# Does batch renormalization help where a batch holds few labels?
# Source: Ioffe 2017, whose batches hold 16 of 1,000 labels. With 10 classes it takes fewer.
# Run time: about 3 minutes on two cores.
grid:
  data: mnist
  data.labels_per_batch: [2, 3, 5, 10]
  norm: [batch, renorm, layer]
  batch_size: 30
  epochs: 2
  lr: search
  seed: auto
  max_seeds: 10
paper: # 16 labels of 2 images each against 32 labels, with CIFAR-100 in place of ImageNet
  data: cifar100
  data.labels_per_batch: [16, 32]
  model: resnet56
  batch_size: 32
  lr: [0.01, 0.03]
  weight_decay: 0.0005
  epochs: 100
  seed: range(3)
report:
  question: Does batch renormalization help where a batch holds few labels?
  lead: accuracy_vs_data.labels_per_batch
