epochs: 10
train_batch_size: auto
batches_per_epoch: 64
min_batch_size: 512
learner: adamw
network_learner: adamw
learning_rate: 0.003
max_network_learning_rate: 0.005
learning_rate_schedule: linear
weight_decay: 0.01
vector_decay: 0
balance_users: false
centre_ratings: true
train_neg_sample_args: ~
stopping_step: 10
reproducibility: true

pretrained_run: ~
keep_base_model: true
max_accuracy_loss: ~
max_group_loss: 0.2
held_out_share: 0.2

valid_metric: AUC
valid_metric_bigger: ~
valid_fair_metric: cgf_dp_std    # standardised, or an early epoch would win by its flat scores
valid_fair_weight: 0

when:
  # As L2, AdamW's decay would outweigh the task's gradient and leave constant scores.
  learner=adam|sgd|adagrad|rmsprop:
    weight_decay: 0
  task=rating:
    valid_metric: RMSE
  task=ranking:
    train_neg_sample_args: {distribution: uniform, sample_num: 1}
    valid_metric: NDCG@10
    valid_fair_metric: dp@10
