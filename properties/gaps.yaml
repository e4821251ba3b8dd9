# What the methods that penalise gaps in mean score share.
extends: warm.yaml
base_model: DMF
fair_constraint: gapreg
fair_criterion: dp
mixup_pairs: 4
mixup_samples: 256
valid_fair_weight: 0.1

# When training from scratch the penalty counts each user once. The loss must too, or users with few
# rows would lose the most accuracy.
fair_balance_users: true
full_group_size: 200
penalty_draws: 8
penalty_users: 65536

when:
  fair_criterion=eo, fair_weight=auto:
    valid_fair_metric: cgf_eo_std
  fair_criterion=eo, fair_weight=auto, task=ranking:
    valid_fair_metric: eo@10
