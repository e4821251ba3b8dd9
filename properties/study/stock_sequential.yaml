title: "RecBole's SASRec with Rebalance: the next item on MovieLens-1M"
dataset: ml-1m
base_models: [SASRec]
models: [Rebalance]
seeds: [1]
# Far smaller than RecBole's default, which needs a GPU.
epochs: 2
learning_rate: 0.005
MAX_ITEM_LIST_LENGTH: 10
n_layers: 1
hidden_size: 32
inner_size: 64
hidden_dropout_prob: 0.1
attn_dropout_prob: 0
metrics: [NDCG, DP]
valid_metric: NDCG@10
columns: [ndcg, dp, dp_floor, dp_hidden, dp_hidden_floor]
