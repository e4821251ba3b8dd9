embedding_size: 32
biases: true
fit_biases: auto
embedding_prior: 1
epochs: 16
batches_per_epoch: 32
learning_rate: 0.01
weight_decay: 0
vector_decay: 0.007

when:
  task=rating:
    fit_biases: true
    embedding_size: 128
    learning_rate: 0.02
    vector_decay: 0.04
    embedding_prior: 4
  task=ranking:
    embedding_size: 64
    biases: false
    embedding_prior: 0
    vector_decay: 0.003
