# No fairness penalty.
model: MACE
fair_weight: 0
