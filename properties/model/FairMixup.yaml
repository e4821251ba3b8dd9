extends: gaps.yaml
fair_constraint: mixup

search:
  fair_weight: {loguniform: [0.01, 3]}
