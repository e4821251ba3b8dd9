# Runs from the copy inside RecBole, unless data_path has one.
sensitive_attributes: [gender]
attribute_bins:
  age: [18, 25, 35, 45, 50, 56]  # the seven classes of ml-1m

when:
  task=click:
    sensitive_attributes: [occupation]
