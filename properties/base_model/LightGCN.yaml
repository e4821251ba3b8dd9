embedding_size: 32
n_layers: 2
reg_weight: 0
require_pow: true
ranking_loss: squared
unseen_weight: 2.5
squared_ridge: 0.14
weighted_edges: true
hide_own_entry: true
biases: true
fit_biases: auto
embedding_prior: 0.45
epochs: 16
batches_per_epoch: 24
learning_rate: 0.03
weight_decay: 0
vector_decay: 0.002

when:
  task=rating:
    fit_biases: true
    embedding_size: 64
    vector_decay: 0.02
    embedding_prior: 0.9
    epochs: 12
  task=ranking:
    embedding_size: 64
    weighted_edges: false
    hide_own_entry: false
    biases: false
    embedding_prior: 0
    vector_decay: 0
    eval_step: 2
  task=ranking, ranking_loss=squared:
    learning_rate: 0.05
    epochs: 12
    search:
      learning_rate: {times: [0.5, 3]}
      unseen_weight: {times: [0.3, 3]}
      squared_ridge: {times: [0.3, 3]}
  task=ranking, ranking_loss=bpr:
    reg_weight: 0.001
    learning_rate: 0.1
    epochs: 20
