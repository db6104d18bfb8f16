"""The text critic: Bayesian regression on the sentences of each turn. It needs no torch."""
