base_model: PMF
cpus_per_trial: 1
data_path: dataset_atomic
dataset: tiny
early_stopping: true
embedding_size: 4
epochs: 3
fair_batches_per_epoch: 4
fair_limit: null
fair_metric: null
format_version: 2
gpus_per_trial: 1
metrics: [AUC, Delta_DP]
model: GapReg
ray_address: null
show_progress: false
space:
  fair_weight:
    loguniform: [0.3, 100]
trials: 2
