extends: gaps.yaml

search:
  fair_weight: {loguniform: [0.3, 100]}
