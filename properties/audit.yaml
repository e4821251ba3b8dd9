extends: tables.yaml
users: ~
scores: ~                        # user_id, item_id, score, target
recommendations: ~               # user_id, rank, item_id
user_vectors: ~
item_vectors: ~                  # with interactions, for the neighbourhood probe
interactions: ~
test_interactions: ~             # held-out right answers, for EO@k and precision
n_items: ~                       # the catalogue's size, for coverage
topk: [10]
task: ~                          # click if every target is 0 or 1, else rating
score_column: ~
target_column: ~
rank_column: ~
fail_if: ~                       # such as "probe/gender>0.6, auc<0.7"
