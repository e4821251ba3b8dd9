# The ordinary gap between the true groups, with no counterfactual draws.
model: MACE
perturbations: [1]
