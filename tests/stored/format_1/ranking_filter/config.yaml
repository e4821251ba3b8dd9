ITEM_ID_FIELD: item_id
LABEL_FIELD: label
RATING_FIELD: rating
TIME_FIELD: timestamp
USER_ID_FIELD: user_id
attribute_bins:
  age: [30.0, 50.0]
balance_users: false
base_model: PMF
batches_per_epoch: 32
benchmark_filename: null
biases: false
bootstrap_resamples: 200
centre_ratings: true
clip_grad_norm: null
compositional: false
data_path: dataset_atomic
dataset: tiny
download_md5: null
download_url: null
embedding_size: 4
encoding: utf-8
epochs: 3
eval_args:
  group_by: user
  mode: {test: full, valid: full}
  order: RO
  split:
    RS: [8.0, 1.0, 1.0]
eval_batch_size: 16384
eval_step: 1
fair_weight: 20
field_separator: "\t"
filter_anchor: 0.05
filter_batch_size: 32768
filter_batches_per_epoch: 4
filter_epochs: 2
filter_hidden_size: [4]
filter_inter_by_user_or_item: false
filter_learning_rate: 0.005
filter_mlp_users: 2500
filter_size: 3
filter_skip: true
filter_users: 8192
filter_vector_decay: 0.05
filter_weight_decay: 0.01
filtered_attributes: null
five_star_threshold: 4.0
gpu_id: '0'
graph_weight: 0
hidden_attribute_ratio: 0.2
item_inter_num_interval: null
kernel_features: 128
kernel_scales: [0.5, 1, 2, 3]
learner: adamw
learning_rate: 0.01
learning_rate_schedule: linear
list_items: 1000
list_weight: 0.0015
load_col: null
max_groups: 256
max_items: 5000000
max_network_learning_rate: 0.005
max_ranked_pairs: 1000000000000
max_rows: 100000000
max_users: 5000000
metric_decimal_place: 4
metrics: [NDCG, Recall, DP, EO, GroupAccuracy, Probe, Neighbourhood_Probe, List_Probe]
min_batch_size: 512
missing_values: []
model: KernelFilter
pretrained_run: null
probe_users: 20000
raw_path: null
repeatable: false
rm_dup_inter: null
seed: 2020
sensitive_attributes: [gender]
seq_len: null
seq_separator: ' '
shared_filter: false
shift_distributions: {}
shift_draws: 3
shift_mode: relabel
show_progress: false
shuffle: true
small_group_size: 30
state: info
stopping_step: 10
tail_ratio: 0.1
task: ranking
threshold: null
topk: [10]
train_batch_size: auto
train_neg_sample_args: {distribution: uniform, sample_num: 1}
unload_col: null
untimed_eval_args:
  group_by: none
  order: RO
  split:
    RS: [8, 1, 1]
use_gpu: true
user_inter_num_interval: null
val_interval: null
valid_fair_metric: dp@10
valid_fair_weight: 0.2
valid_metric: ndcg@10
valid_metric_bigger: null
vector_decay: 0.003
watched_metrics: []
weight_decay: 0.0
whiten: true
