embedding_size: 32
n_layers: 2
weighted_edges: true
hide_own_entry: true
biases: true
fit_biases: auto
embedding_prior: 0.5
epochs: 16
batches_per_epoch: 24
learning_rate: 0.01
weight_decay: 0
vector_decay: 0.01

when:
  task=rating:
    fit_biases: true
    vector_decay: 0.035
    embedding_prior: 2
  task=ranking:
    weighted_edges: false
    hide_own_entry: false
    biases: false
    embedding_prior: 0
    vector_decay: 0.003
