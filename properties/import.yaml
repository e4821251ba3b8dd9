extends: tables.yaml
items: ~
item_attributes: ~
keep_columns: []
