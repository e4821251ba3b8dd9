title: "MACE's Table II: insurance"
dataset: insurance
base_models: [DMF, DeepModel]
# As in the paper, every method trains from scratch at one weight.
preset: lowest_cgf
warm_start: false
models:
  - {model: FairMI, fair_weight: 0.5, fair_epochs: 8}
  - {model: AdvLearning, fair_weight: 0.3}
  - {model: FairMixup, fair_weight: 1}
  - {model: GapReg, fair_weight: 10}
  - {label: MACE-Mixup, model: MACE, fair_constraint: mixup}
  - {label: MACE-GapReg, model: MACE}
task: click
metrics: [AUC, LogLoss, CGF_DP, CGF_EO, Delta_DP, Delta_EO]
columns: [auc, logloss, score_sd, cgf_dp, cgf_dp_floor, cgf_dp_std, cgf_eo]
