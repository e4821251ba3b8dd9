# For the commands that read your own tables. A column left at ~ is found by its name and contents.
extends: groups.yaml
user_column: ~
item_column: ~
rating_column: ~
label_column: ~
time_column: ~
ignore_columns: []
dimension_columns: []
user_ids: ~
item_ids: ~
day_first: ~
