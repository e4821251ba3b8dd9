title: "FairGo's Table 4: higher orders on lastfm-360k"
dataset: lastfm-360k
sensitive_attributes: [gender, age]
task: rating
base_models: [PMF, LRGCCF]
metrics: [RMSE, Probe]
columns: [rmse, probe, probe_f1]
models:
  - {label: FairGo gender, model: FairGo, sensitive_attributes: [gender]}
  - {label: FairGo age, model: FairGo, sensitive_attributes: [age]}
  - {label: Value gender, model: FairGo, graph_aggregation: local_value, sensitive_attributes: [gender]}
  - {label: Value age, model: FairGo, graph_aggregation: local_value, sensitive_attributes: [age]}
  - {label: Learned gender, model: FairGo, graph_aggregation: learned, sensitive_attributes: [gender]}
  - {label: Learned age, model: FairGo, graph_aggregation: learned, sensitive_attributes: [age]}
