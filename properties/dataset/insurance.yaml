sensitive_attributes: [gender]   # also marital_status, occupation_category
eval_args: {split: {RS: [8, 1, 1]}, order: RO, group_by: none}
