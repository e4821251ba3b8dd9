base_model: DMF
fair_weight: auto
fair_criterion: dp
balance: users
use_known_groups: false
rebalance_users: 16384
valid_fair_metric: delta_dp

when:
  task=click, fair_criterion=eo:
    valid_fair_metric: delta_eo
  task=ranking:
    valid_fair_metric: dp@10
  task=ranking, fair_criterion=eo:
    valid_fair_metric: eo@10

search:
  fair_weight: {loguniform: [0.3, 30]}
