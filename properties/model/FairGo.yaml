extends: filter.yaml
preset: default
compositional: true
graph_aggregation: first_order
graph_order_weights: [4, 1]
discriminator_hidden_size: [64]
solve_discriminators: true
discriminator_steps: 1
discriminator_learning_rate: 0.02

when:
  filter_rules=2, filter_loss=distil:
    filter_learning_rate: 0.005
  task=ranking, filter_rules=2:
    graph_weight: 1
  preset=paper:
    fair_weight: 0.1
    graph_weight: 1
    kernel_ridge_weight: 0
    filter_loss: task
    guess_groups: false
    filter_size: 64
    filter_hidden_size: [128]
    filter_skip: false
    whiten: false
    shared_filter: true
    filter_epochs: 12
    filter_batches_per_epoch: 50
    filter_batch_size: 32768
    filter_learning_rate: 0.005
    filter_weight_decay: 0
    discriminator_hidden_size: [16, 8]
    solve_discriminators: false
    discriminator_steps: 2
    discriminator_learning_rate: 0.005
