title: "MACE's Table IV: ablations on MovieLens-1M, DIN"
dataset: ml-1m
base_models: [DIN]
seeds: [1]
fair_constraint: mixup
# As in the paper, every method trains from scratch at one weight.
preset: lowest_cgf
models:
  - {label: Random IV, config_files: ablation/random_iv}
  - {label: Classic IV, config_files: ablation/classic_iv}
  - {label: No residual, config_files: ablation/no_residual}
  - {label: No IV regression, config_files: ablation/no_iv_regression}
  - {label: No ECGF, config_files: ablation/no_ecgf}
  - {label: Plain GF, config_files: ablation/plain_gf}
  - {label: Single distribution, config_files: ablation/single_distribution}
  - {label: MACE-Mixup, model: MACE}
task: click
metrics: [AUC, LogLoss, CGF_DP, CGF_EO, Delta_DP, Delta_EO]
columns: [auc, logloss, score_sd, cgf_dp, cgf_dp_floor, cgf_dp_std, cgf_eo]
