# The exogenous network keeps its random weights.
model: MACE
train_exogenous: false
