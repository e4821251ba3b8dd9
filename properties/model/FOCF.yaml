extends: warm.yaml
task: rating
base_model: PMF
fair_objective: nonparity
valid_fair_weight: 0.2

when:
  fair_objective=nonparity:
    valid_fair_metric: nonparity_unfairness
  fair_objective=value:
    valid_fair_metric: value_unfairness
  fair_objective=absolute:
    valid_fair_metric: absolute_unfairness
  fair_objective=under:
    valid_fair_metric: under_unfairness
  fair_objective=over:
    valid_fair_metric: over_unfairness

search:
  fair_weight: {loguniform: [0.03, 100]}
