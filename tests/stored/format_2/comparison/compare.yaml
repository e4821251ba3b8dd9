accuracy_losses: [0.01, 0.02, 0.05]
base_model: PMF
base_models: null
columns: null
cpus_per_trial: 1
curve_points: 5
curves: false
data_path: dataset_atomic
dataset: tiny
embedding_size: 4
epochs: 3
fair_batches_per_epoch: 4
fair_metric: null
format_version: 2
gpus_per_trial: 1
metrics: [AUC, Delta_DP]
models: [GapReg]
ray_address: null
reference: null
seeds: [1]
show_progress: false
spaces: {}
title: null
trials: 0
tuning_loss: 0.02
