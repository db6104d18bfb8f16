"""The programs that `speed.py` compares, and the work that they are given."""
