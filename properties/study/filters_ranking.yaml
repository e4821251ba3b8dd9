title: "Fairer lists on MovieLens-1M"
dataset: ml-1m
task: ranking
base_models: [LightGCN]
models: [Rebalance, KernelFilter, FairMI, NFCF]
trials: 6
curves: true
curve_points: 4
metrics: [NDCG, DP, Probe]
fair_metric: dp@10
columns: [ndcg, coverage, dp, dp_floor, dp_hidden, dp_hidden_floor, probe, probe_floor]
