title: "Filters on MovieLens-1M ratings"
dataset: ml-1m
task: rating
base_models: [LightGCN]
models:
  - PMF
  - LRGCCF
  - FairGo
  - KernelFilter
  - LEACE
  - {label: KernelFilter all three, model: KernelFilter,
     sensitive_attributes: [gender, age, occupation]}
