title: "FairMI with every user's gender known, as its authors ran it"
dataset: ml-1m
task: ranking
hidden_attribute_ratio: 0
base_models: [LightGCN]
seeds: [1, 2]
warm_start: false
fair_weight: 0.1
models:
  - {model: FairMI, fair_epochs: 16}
  # The paper's loss, with eight times our steps at a fifth of our rate.
  - &theirs {label: LightGCN with BPR, model: LightGCN, ranking_loss: bpr, n_layers: 3,
     learning_rate: 0.01, train_batch_size: 8192, epochs: 25}
  - {<<: *theirs, label: FairMI with BPR, model: FairMI, fair_epochs: 25}
  - {<<: *theirs, label: LightGCN cut short, epochs: 8}
  - {<<: *theirs, label: FairMI cut short, model: FairMI, epochs: 8, fair_epochs: 8}
metrics: [NDCG, DP]
columns: [ndcg, coverage, dp, dp_floor]
