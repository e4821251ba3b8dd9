ITEM_ID_FIELD: item_id
LABEL_FIELD: label
RATING_FIELD: rating
TIME_FIELD: timestamp
USER_ID_FIELD: user_id
attribute_bins:
  age: [30.0, 50.0]
attribute_input: false
balance_users: true
base_model: DMF
batches_per_epoch: 64
benchmark_filename: null
bootstrap_resamples: 200
centre_ratings: true
clip_grad_norm: null
data_path: dataset_atomic
dataset: tiny
degree_power: 0.5
download_md5: null
download_url: null
encoding: utf-8
epochs: 3
eval_args:
  group_by: user
  mode: {test: labeled, valid: labeled}
  order: TO
  split: {LS: valid_and_test}
eval_batch_size: 16384
eval_step: 1
fair_constraint: gapreg
fair_criterion: dp
fair_weight: 45
field_separator: "\t"
filter_inter_by_user_or_item: false
five_star_threshold: 4.0
full_group_size: 200
gate_hidden_size: [16]
gpu_id: '0'
hidden_attribute_ratio: 0.0
hide_own_entry: true
inter_matrix_type: centred
item_embedding_size: 8
item_hidden_size_list: [8]
item_inter_num_interval: null
iv_hidden_size: [32]
iv_ridge: 0.9
iv_size: 4
learner: adamw
learning_rate: 0.003
learning_rate_schedule: linear
load_col: null
max_groups: 256
max_network_learning_rate: 0.005
metric_decimal_place: 4
metrics: [AUC, CGF_DP]
mi_cycle: 3
mi_features: 32
mi_learning_rate: 0.003
min_batch_size: 512
missing_values: []
mixup_pairs: 4
mixup_samples: 256
model: MACE
penalty_draws: 8
perturbations: [1, 0.8, 0.6, 0.4, 0.2, 0]
probe_users: 20000
raw_path: null
recombination: learned
redraw_true_groups: false
repeatable: false
rm_dup_inter: null
seed: 2020
sensitive_attributes: [gender]
seq_len: null
seq_separator: ' '
shared_input: false
shift_distributions: {}
shift_draws: 50
shift_mode: relabel
show_progress: false
shuffle: true
signed_head: true
small_group_size: 30
state: info
stopping_step: 10
tail_ratio: 0.1
task: click
threshold: {rating: 4.0}
topk: [10]
train_batch_size: auto
train_exogenous: true
train_neg_sample_args: null
true_group_weight: 0.2
unload_col: null
untimed_eval_args:
  group_by: none
  order: RO
  split:
    RS: [8, 1, 1]
use_gpu: true
user_embedding_size: 8
user_hidden_size_list: [8]
user_inter_num_interval: null
val_interval: null
valid_fair_metric: cgf_dp_std
valid_fair_weight: 0.1
valid_metric: auc
valid_metric_bigger: null
vector_decay: 0.0
watched_metrics: []
weight_decay: 0.01
