extends: gaps.yaml
preset: default

perturbations: [1, 0.8, 0.6, 0.4, 0.2, 0]
true_group_weight: 0.6
redraw_true_groups: false

iv_size: ~
iv_hidden_size: [32]
gate_hidden_size: [16]
iv_ridge: 0.9
recombination: learned
train_exogenous: true
erase_exogenous: true
train_endogenous: true
train_base_model: true
gate_learning_rate: 0.02
attribute_input: false
mi_cycle: 3
mi_learning_rate: 0.003
mi_features: 32

when:
  erase_exogenous=True, warm_start=True, preset=default:
    mi_learning_rate: 0.01
  preset=lowest_cgf:
    warm_start: false
    fair_weight: 45
    true_group_weight: 0.2
    iv_size: 32
    valid_fair_metric: cgf_dp_std
  preset=lowest_cgf, task=click:
    click_split: last_row
    eval_args: {split: {LS: valid_and_test}}
  preset=lowest_cgf, base_model=DIN:
    fair_weight: 20
  preset=lowest_cgf, task=rating|ranking:
    fair_weight: 3
  preset=lowest_cgf, task=ranking:
    valid_fair_metric: dp@10
  preset=lowest_cgf, fair_constraint=mixup:
    fair_weight: 1.3
    penalty_draws: 2
  preset=lowest_cgf, fair_constraint=mixup, base_model=DIN:
    fair_weight: 0.8
  preset=lowest_cgf, fair_constraint=mixup, task=rating|ranking:
    fair_weight: 0.3

search:
  fair_weight: {loguniform: [0.1, 100]}
  true_group_weight: {uniform: [0.2, 0.9]}
  mi_learning_rate: {times: [0.2, 3]}
