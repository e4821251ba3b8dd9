inter_matrix_type: centred
degree_power: 0.5
hide_own_entry: true
shared_input: false
signed_head: true
user_embedding_size: 32
item_embedding_size: 32
user_hidden_size_list: [64, 32]
item_hidden_size_list: [64, 32]
biases: auto
fit_biases: true
embedding_prior: 0
epochs: 8

when:
  task=rating:
    biases: true
