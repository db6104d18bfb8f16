"""Off-policy evaluation: a policy's return without a simulator."""
