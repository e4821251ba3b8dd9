extends: stock/common.yaml
task: ranking
