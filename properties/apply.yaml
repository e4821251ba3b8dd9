extends: tables.yaml
candidates: ~
score_column: ~
rank_column: ~
users: ~
items: ~
ray_address: ~
same_model: false
