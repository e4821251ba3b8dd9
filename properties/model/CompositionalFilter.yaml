extends: model/FairGo.yaml
base_model: PMF
graph_weight: 0

