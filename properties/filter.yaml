# What the filters on a frozen base model share. `epochs` and `learning_rate` train the base model.
task: rating
base_model: LightGCN
fair_weight: auto
graph_weight: 0.25
kernel_ridge_weight: 0.6
filter_rules: 2
compositional: false
filtered_attributes: ~
filter_loss: distil
guess_groups: true

filter_size: 32
filter_variance: 0.99
filter_hidden_size: [128]
filter_skip: true
filter_mlp_users: 0
whiten: true
shared_filter: false

filter_epochs: 6
filter_batches_per_epoch: 60
filter_batch_size: 768
filter_users: 8192
filter_items: 1024
filter_learning_rate: 0.009
filter_weight_decay: 0.01
filter_vector_decay: 0
filter_anchor: 0

valid_fair_metric: quick_probe
valid_fair_weight: 0.5

when:
  filter_rules=1:
    filter_learning_rate: 0.004
  task=ranking:
    # A ranking needs many more dimensions than a rating does.
    filter_size: 128
    filter_variance: 0.995
    graph_weight: 0
    valid_fair_metric: quick_probe
  filter_loss=task:
    # A filter that fits the training rows again overfits, unless it is narrow and regularised.
    filter_size: 6
    filter_hidden_size: [64, 64]
    filter_epochs: 12
    filter_batches_per_epoch: 50
    filter_batch_size: 32768
    filter_learning_rate: 0.002
    filter_weight_decay: 0.5
    filter_vector_decay: 0.2
  guess_groups=False:
    filter_mlp_users: 2500

search:
  fair_weight: {loguniform: [0.1, 30]}
  filter_learning_rate: {times: [0.3, 3]}
  filter_size: [8, 16, 32, 128]
