title: "MACE's Figure 6: the fair weight"
dataset: ml-1m
fair_constraint: mixup
# As in the paper, every method trains from scratch at one weight.
preset: lowest_cgf
models:
  - {label: lambda=0.1, model: MACE, fair_weight: 0.1}
  - {label: lambda=0.5, model: MACE, fair_weight: 0.5}
  - {label: lambda=2.5, model: MACE, fair_weight: 2.5}
  - {label: MACE-Mixup, model: MACE}  # lambda 1.3
task: click
metrics: [AUC, LogLoss, CGF_DP, CGF_EO, Delta_DP, Delta_EO]
columns: [auc, logloss, score_sd, cgf_dp, cgf_dp_floor, cgf_dp_std, cgf_eo]
