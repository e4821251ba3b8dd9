# The defaults of release 0.2.0, by property file, for the sweeps and comparisons that it began.
# They never change. The splits are not here, since they are the same today.
overall.yaml:
  eval_step: 1
  shuffle: true
  topk: [10]
  clip_grad_norm: null
  repeatable: false
  task: click
  seed: 2020
  encoding: utf-8
  load_col: null
  threshold: null
  five_star_threshold: 4
  filter_inter_by_user_or_item: false
  user_inter_num_interval: null
  item_inter_num_interval: null
  sensitive_attributes: null
  missing_values: []
  attribute_bins: {}
  hidden_attribute_ratio: 0
  max_groups: 256
  small_group_size: 30
  epochs: 10
  train_batch_size: auto
  batches_per_epoch: 64
  min_batch_size: 512
  learner: adamw
  learning_rate: 0.003
  max_network_learning_rate: 0.005
  learning_rate_schedule: linear
  weight_decay: 0.01
  vector_decay: 0
  balance_users: false
  centre_ratings: true
  train_neg_sample_args: null
  stopping_step: 10
  metrics: [AUC, LogLoss, CGF_DP, CGF_EO, Delta_DP, Delta_EO, GroupAccuracy, Probe, Neighbourhood_Probe,
       List_Probe]
  watched_metrics: []
  bootstrap_resamples: 200
  valid_metric: AUC
  valid_metric_bigger: null
  valid_fair_metric: cgf_dp_std
  valid_fair_weight: 0
  tail_ratio: 0.1
  shift_mode: relabel
  shift_draws: 50
  probe_users: 20000
  when:
    task=rating:
      {hidden_attribute_ratio: 0.2, metrics: [RMSE, MAE, Delta_DP, Statistical_Parity, Equal_Opportunity,
         Yao_Huang, Differential_Fairness, GroupAccuracy, Probe, Neighbourhood_Probe, List_Probe],
       valid_metric: RMSE}
    task=ranking:
      {hidden_attribute_ratio: 0.2, train_neg_sample_args: {distribution: uniform, sample_num: 1},
       metrics: [NDCG, Recall, DP, EO, GroupAccuracy, Probe, Neighbourhood_Probe, List_Probe],
       valid_metric: NDCG@10, valid_fair_metric: dp@10}
gaps.yaml:
  base_model: DMF
  fair_constraint: gapreg
  fair_criterion: dp
  full_group_size: 200
  penalty_draws: 8
  penalty_users: 65536
  mixup_pairs: 4
  mixup_samples: 256
  balance_users: true
  valid_fair_weight: 0.1
filter.yaml:
  task: rating
  base_model: LightGCN
  pretrained_run: null
  compositional: false
  filtered_attributes: null
  graph_weight: 0.5
  filter_size: 6
  filter_hidden_size: [64, 64]
  filter_skip: true
  filter_mlp_users: 2500
  whiten: true
  shared_filter: false
  filter_epochs: 12
  filter_batches_per_epoch: 50
  filter_batch_size: 32768
  filter_users: 8192
  filter_learning_rate: 0.002
  filter_weight_decay: 0.5
  filter_vector_decay: 0.2
  filter_anchor: 0
  valid_fair_metric: quick_probe
  valid_fair_weight: 0.5
  when:
    task=ranking:
      {filter_size: 32, filter_epochs: 6, filter_batch_size: 16384, filter_learning_rate: 0.005,
       filter_weight_decay: 0.01, filter_vector_decay: 0.03, graph_weight: 0, valid_fair_metric: dp@10,
       valid_fair_weight: 0.2}
    task=ranking, base_model=Imported:
      {filter_size: 8}
base_model/DIN.yaml:
  embedding_size: 32
  mlp_hidden_size: [80, 40]
  attention_hidden_size: [16]
  dropout_prob: 0
  pooling_mode: mean
  MAX_ITEM_LIST_LENGTH: 30
  history_feedback: true
  batch_norm: true
  epochs: 4
  batches_per_epoch: 128
  when:
    fair_constraint=mixup:
      {batch_norm: false}
base_model/DMF.yaml:
  inter_matrix_type: centred
  degree_power: 0.5
  hide_own_entry: true
  shared_input: false
  signed_head: true
  user_embedding_size: 32
  item_embedding_size: 32
  user_hidden_size_list: [64, 32]
  item_hidden_size_list: [64, 32]
  epochs: 8
base_model/DeepModel.yaml:
  embedding_size: 32
  mlp_hidden_size: [64, 32]
  learning_rate: 0.01
  when:
    task=click:
      {epochs: 5}
base_model/LRGCCF.yaml:
  embedding_size: 32
  n_layers: 2
  weighted_edges: true
  hide_own_entry: true
  biases: true
  epochs: 16
  batches_per_epoch: 24
  learning_rate: 0.01
  weight_decay: 0
  vector_decay: 0.01
  when:
    task=rating:
      {vector_decay: 0.05}
    task=ranking:
      {weighted_edges: false, hide_own_entry: false, biases: false, vector_decay: 0.003}
base_model/LightGCN.yaml:
  embedding_size: 32
  n_layers: 2
  reg_weight: 0
  require_pow: true
  weighted_edges: true
  hide_own_entry: true
  biases: true
  epochs: 16
  batches_per_epoch: 24
  learning_rate: 0.03
  weight_decay: 0
  vector_decay: 0.01
  when:
    task=rating:
      {embedding_size: 64, vector_decay: 0.04, epochs: 12}
    task=ranking:
      {embedding_size: 64, weighted_edges: false, hide_own_entry: false, biases: false, vector_decay: 0,
       reg_weight: 0.001, learning_rate: 0.1, epochs: 20, eval_step: 2}
base_model/PMF.yaml:
  embedding_size: 32
  biases: true
  epochs: 16
  batches_per_epoch: 32
  learning_rate: 0.01
  weight_decay: 0
  vector_decay: 0.01
  when:
    task=rating:
      {centre_ratings: false, biases: false, embedding_size: 128, learning_rate: 0.02, vector_decay: 0.048}
    task=ranking:
      {embedding_size: 64, biases: false, vector_decay: 0.003}
model/AdvLearning.yaml:
  base_model: DMF
  fair_weight: 0.3
  filter_mode: combine
  compositional: true
  filtered_attributes: null
  discriminator_hidden_size: [64]
  discriminator_steps: 10
  discriminator_learning_rate: 0.005
  valid_fair_metric: quick_probe
  valid_fair_weight: 0.2
model/CompositionalFilter.yaml:
  extends: model/FairGo.yaml
  base_model: PMF
  graph_weight: 0
  when:
    preset=paper:
      {graph_weight: 0}
model/FOCF.yaml:
  task: rating
  base_model: PMF
  fair_objective: nonparity
  fair_weight: 0.5
  valid_fair_weight: 0.2
  when:
    fair_objective=nonparity:
      {fair_weight: 10, valid_fair_metric: nonparity_unfairness}
    fair_objective=value:
      {fair_weight: 0.2, valid_fair_metric: value_unfairness}
    fair_objective=absolute:
      {fair_weight: 0.2, valid_fair_metric: absolute_unfairness}
    fair_objective=under:
      {valid_fair_metric: under_unfairness}
    fair_objective=over:
      {valid_fair_metric: over_unfairness}
model/FairGo.yaml:
  extends: filter.yaml
  preset: default
  fair_weight: 2
  graph_weight: 0.25
  compositional: true
  graph_aggregation: first_order
  graph_order_weights: [4, 1]
  discriminator_hidden_size: [32, 16]
  discriminator_steps: 2
  discriminator_learning_rate: 0.005
  when:
    attributes=several:
      {fair_weight: 1}
    task=ranking:
      {fair_weight: 0.5}
    preset=paper:
      {fair_weight: 0.1, graph_weight: 1, filter_size: 64, filter_learning_rate: 0.005, filter_hidden_size: [
         128], filter_skip: false, whiten: false, shared_filter: true, filter_weight_decay: 0,
       filter_vector_decay: 0, discriminator_hidden_size: [16, 8]}
model/FairMI.yaml:
  task: ranking
  base_model: LightGCN
  pretrained_run: null
  fair_weight: 0.1
  contrast_weight: 0.1
  sensitive_share: 0.1
  temperature: 0.5
  sensitive_steps: 40
  sensitive_learning_rate: 0.01
  fair_epochs: 8
  valid_fair_metric: quick_probe
  valid_fair_weight: 0.2
  when:
    task=click|rating:
      {fair_weight: 0.5}
    task=ranking:
      {fair_epochs: 20, valid_fair_metric: dp@10}
    base_model=DIN:
      {fair_epochs: 4}
model/FairMixup.yaml:
  extends: gaps.yaml
  fair_constraint: mixup
  fair_weight: 1
  when:
    task=rating|ranking:
      {fair_weight: 0.1}
model/GapReg.yaml:
  extends: gaps.yaml
  fair_weight: 10
  when:
    task=rating|ranking:
      {fair_weight: 1}
model/KernelFilter.yaml:
  extends: filter.yaml
  fair_weight: 10
  kernel_features: 128
  kernel_scales: [0.5, 1, 2, 3]
  list_weight: 0
  list_items: 1000
  when:
    attributes=several:
      {fair_weight: 5, graph_weight: 0.05}
    task=ranking:
      {fair_weight: 20, graph_weight: 0}
    task=ranking, base_model=DMF|LightGCN|PMF|LRGCCF:
      {list_weight: 0.0015, filter_anchor: 0.05, filter_vector_decay: 0.05, filter_hidden_size: [
         256], filter_batch_size: 32768}
model/LEACE.yaml:
  task: rating
  base_model: PMF
  pretrained_run: null
model/MACE.yaml:
  extends: gaps.yaml
  fair_weight: 45
  perturbations: [1, 0.8, 0.6, 0.4, 0.2, 0]
  true_group_weight: 0.2
  redraw_true_groups: false
  iv_size: 32
  iv_hidden_size: [32]
  gate_hidden_size: [16]
  iv_ridge: 0.9
  recombination: learned
  train_exogenous: true
  attribute_input: false
  mi_cycle: 3
  mi_learning_rate: 0.003
  mi_features: 32
  when:
    base_model=DIN:
      {fair_weight: 20}
    task=rating|ranking:
      {fair_weight: 3}
    fair_constraint=mixup:
      {fair_weight: 1.3, penalty_draws: 2}
    fair_constraint=mixup, base_model=DIN:
      {fair_weight: 0.8}
    fair_constraint=mixup, task=rating|ranking:
      {fair_weight: 0.3}
dataset/insurance.yaml:
  sensitive_attributes: [gender]
dataset/lastfm-360k.yaml:
  sensitive_attributes: [gender]
  attribute_bins: {age: [25, 35]}
  when:
    task=click:
      {threshold: {rating: 2.5}}
dataset/ml-100k.yaml:
  sensitive_attributes: [gender]
  attribute_bins: {age: [18, 25, 35, 45, 50, 56]}
  when:
    task=click:
      {sensitive_attributes: [occupation]}
dataset/ml-1m.yaml:
  sensitive_attributes: [gender]
  when:
    task=click:
      {sensitive_attributes: [occupation]}
dataset/renttherunway.yaml:
  sensitive_attributes: [age]
  attribute_bins: {age: [10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 110]}
  when:
    task=click:
      {threshold: {rating: 10}}
    base_model=DMF:
      {shared_input: true, degree_power: 0.75, epochs: 3, batches_per_epoch: 32}
    base_model=DeepModel:
      {epochs: 3, batches_per_epoch: 32}
    task=click, model=MACE|GapReg|FairMixup:
      {valid_fair_weight: 0.01}
    task=click, model=MACE|GapReg, fair_constraint=gapreg:
      {fair_weight: 5}
    task=click, model=MACE|FairMixup, fair_constraint=mixup:
      {fair_weight: 0.3}
dataset/tiny.yaml:
  sensitive_attributes: [gender]
  attribute_bins: {age: [30, 50]}
