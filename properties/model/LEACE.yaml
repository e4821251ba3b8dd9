task: rating
base_model: PMF
fair_weight: auto

search:
  learning_rate: {times: [0.3, 3]}
  vector_decay: {uniform: [0.01, 0.08]}
