# The vectors that `debias` was given.
when:
  task=click:
    eval_args: {split: {RS: [8, 1, 1]}, order: RO, group_by: none}
