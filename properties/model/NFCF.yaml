extends: warm.yaml
base_model: DeepModel
fair_epsilon: 0
valid_fair_metric: differential_fairness
valid_fair_weight: 0.2

when:
  task=ranking:
    valid_fair_metric: dp@10

search:
  fair_weight: {loguniform: [0.03, 30]}
