title: "RecBole's BPR and EASE with Rebalance: MovieLens-1M rankings"
dataset: ml-1m
base_models: [BPR, EASE]
models: [Rebalance]
seeds: [1, 2]
# RecBole's defaults, 300 epochs of 2,048 rows, take too long on a CPU.
epochs: 20
eval_step: 5
train_batch_size: 16384
learning_rate: 0.005
metrics: [NDCG, DP]
valid_metric: NDCG@10
columns: [ndcg, dp, dp_floor, dp_hidden, dp_hidden_floor]
