extends: warm.yaml
base_model: DMF
fair_epochs: 12
filter_mode: combine
compositional: true
filtered_attributes: ~
discriminator_hidden_size: [64]
discriminator_steps: 10
discriminator_learning_rate: 0.005
valid_fair_metric: quick_probe
valid_fair_weight: 0.2

search:
  fair_weight: {loguniform: [0.1, 10]}
  discriminator_learning_rate: {times: [0.3, 3]}
