title: "MACE's Figure 2: a plain model's gap under each distribution"
dataset: ml-1m
# As in the paper, every method trains from scratch at one weight.
preset: lowest_cgf
models:
  - DMF
  - {label: Reads the attribute, config_files: ablation/attribute_input, fair_weight: 0,
     mi_learning_rate: 0}
task: click
metrics: [AUC, LogLoss, CGF_DP, CGF_EO, Delta_DP, Delta_EO]
columns: [auc, delta_dp, delta_dp_floor, shifted_dp]
