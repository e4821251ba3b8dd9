# The exogenous part itself is the user's vector.
model: MACE
recombination: no_regression
