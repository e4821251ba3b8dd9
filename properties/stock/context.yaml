extends: stock/common.yaml
task: click

when:
  task=click:
    eval_args: {split: {RS: [8, 1, 1]}, order: RO, group_by: none}
  dataset=ml-100k:
    load_col: {user: [user_id, age, gender, occupation], item: [item_id, release_year, class]}
