embedding_size: 32
mlp_hidden_size: [80, 40]
attention_hidden_size: [16]
dropout_prob: 0
pooling_mode: mean
MAX_ITEM_LIST_LENGTH: 30
history_feedback: true
batch_norm: true
# With enough rows the network learns the biases itself, and is more accurate for it.
biases: auto
fit_biases: true
embedding_prior: 0
epochs: 4
batches_per_epoch: 128

when:
  fair_constraint=mixup:
    batch_norm: false
  task=ranking:
    # Attention over every user-item pair is too slow to repeat after each epoch.
    eval_args: {mode: {valid: uni20, test: full}}
