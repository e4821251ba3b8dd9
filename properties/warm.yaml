# What the methods that go on training their base model share.
fair_weight: auto
warm_start: true
keep_base_scores: true
fair_epochs: 4
fair_batches_per_epoch: 32
