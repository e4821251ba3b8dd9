title: "FairGo's Table 3: higher orders on ml-1m"
dataset: ml-1m
sensitive_attributes: [gender, age, occupation]
task: rating
base_models: [PMF, LRGCCF]
metrics: [RMSE, Probe]
columns: [rmse, probe, probe_f1]
models:
  - {label: FairGo gender, model: FairGo, sensitive_attributes: [gender]}
  - {label: FairGo age, model: FairGo, sensitive_attributes: [age]}
  - {label: FairGo occupation, model: FairGo, sensitive_attributes: [occupation]}
  - {label: Value gender, model: FairGo, graph_aggregation: local_value, sensitive_attributes: [gender]}
  - {label: Value age, model: FairGo, graph_aggregation: local_value, sensitive_attributes: [age]}
  - {label: Value occupation, model: FairGo, graph_aggregation: local_value, sensitive_attributes: [occupation]}
  - {label: Learned gender, model: FairGo, graph_aggregation: learned, sensitive_attributes: [gender]}
  - {label: Learned age, model: FairGo, graph_aggregation: learned, sensitive_attributes: [age]}
  - {label: Learned occupation, model: FairGo, graph_aggregation: learned, sensitive_attributes: [occupation]}
