title: "MACE's Figure 5: mutual information during training"
# The curve is under Training in each run's report.html, and in its history.csv.
dataset: ml-1m
# As in the paper, every method trains from scratch at one weight.
preset: lowest_cgf
models:
  - {label: MACE-Mixup, model: MACE, fair_constraint: mixup}
task: click
metrics: [AUC, LogLoss, CGF_DP, CGF_EO, Delta_DP, Delta_EO]
columns: [auc, logloss, score_sd, cgf_dp, cgf_dp_floor, cgf_dp_std, cgf_eo]
