extends: filter.yaml
kernel_features: 128
kernel_scales: [0.5, 1, 2, 3]
kernel_weight: 1
moment_weight: 0.25
list_weight: 0
list_items: 1000

when:
  filter_rules=1:
    kernel_weight: 4
    moment_weight: 1
