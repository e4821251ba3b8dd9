# The paper's mechanism alone: the base model is frozen and e = v, so only the gates and the
# instrument train.
model: MACE
train_base_model: false
train_endogenous: false
