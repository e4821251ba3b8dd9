task: ranking
base_model: LightGCN
fair_weight: auto
warm_start: true
keep_base_scores: true
contrast_weight: 0.1
sensitive_share: 0.1
temperature: 0.5
sensitive_steps: 40
sensitive_learning_rate: 0.01
club_features: 32
club_steps: 2
club_learning_rate: 0.03
fair_epochs: 4
valid_fair_metric: quick_probe
valid_fair_weight: 0.2

when:
  task=ranking:
    fair_epochs: 8
    valid_fair_metric: dp@10

search:
  fair_weight: {loguniform: [0.01, 3]}
  contrast_weight: {times: [0.2, 5]}
