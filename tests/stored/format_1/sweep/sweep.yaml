base_model: PMF
cpus_per_trial: 1
data_path: dataset_atomic
dataset: tiny
early_stopping: true
embedding_size: 4
epochs: 3
fair_limit: null
fair_metric: null
gpus_per_trial: 1
metrics: [AUC, CGF_DP, Delta_DP]
model: GapReg
ray_address: null
shift_draws: 3
show_progress: false
space:
  fair_weight:
    loguniform: [1.0, 40]
  learning_rate:
    loguniform: [0.003, 0.03]
trials: 2
