title: "MACE's Figure 7: the number of distributions"
dataset: ml-1m
fair_constraint: mixup
# As in the paper, every method trains from scratch at one weight.
preset: lowest_cgf
models:
  - {label: 1 distribution, model: MACE, perturbations: [1]}
  - {label: 2 distributions, model: MACE, perturbations: [1, 0]}
  - {label: MACE-Mixup, model: MACE}  # 6 distributions
task: click
metrics: [AUC, LogLoss, CGF_DP, CGF_EO, Delta_DP, Delta_EO]
columns: [auc, logloss, score_sd, cgf_dp, cgf_dp_floor, cgf_dp_std, cgf_eo]
