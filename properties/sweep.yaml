extends: cluster.yaml
trials: 16
space: ~
fair_metric: ~
fair_limit: ~
early_stopping: true
