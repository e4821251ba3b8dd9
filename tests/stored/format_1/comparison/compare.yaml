base_models: null
columns: null
cpus_per_trial: 1
data_path: dataset_atomic
dataset: tiny
embedding_size: 4
epochs: 3
gpus_per_trial: 1
metrics: [AUC, CGF_DP, Delta_DP]
models: [PMF, GapReg]
ray_address: null
seeds: [1]
shift_draws: 3
show_progress: false
title: null
