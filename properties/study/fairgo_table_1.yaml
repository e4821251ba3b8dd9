title: "FairGo's Table 1: ml-1m"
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
  - {label: FairGo all, model: FairGo}
  - {label: ICML_2019 gender, model: CompositionalFilter, base_model: PMF, sensitive_attributes: [gender]}
  - {label: ICML_2019 age, model: CompositionalFilter, base_model: PMF, sensitive_attributes: [age]}
  - {label: ICML_2019 occupation, model: CompositionalFilter, base_model: PMF, sensitive_attributes: [occupation]}
  - {label: ICML_2019 all, model: CompositionalFilter, base_model: PMF}
  - {label: Non-parity gender, model: FOCF, base_model: PMF, warm_start: false, fair_weight: 10,
     sensitive_attributes: [gender]}
  - {label: FairGo paper gender, model: FairGo, base_model: LRGCCF, preset: paper,
     sensitive_attributes: [gender]}
