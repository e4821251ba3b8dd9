# The attribute is part of the user's vector, so each shifted set is scored afresh.
model: MACE
attribute_input: true
penalty_draws: 1
