# Nothing makes the exogenous part independent of the attribute.
model: MACE
erase_exogenous: false
mi_learning_rate: 0
