sensitive_attributes: [gender]
attribute_bins:
  age: [30, 50]
