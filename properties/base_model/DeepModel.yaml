embedding_size: 32
mlp_hidden_size: [64, 32]
# With enough rows the network learns the biases itself, and is more accurate for it.
biases: auto
fit_biases: true
embedding_prior: 0
learning_rate: 0.01

when:
  task=click:
    epochs: 5
