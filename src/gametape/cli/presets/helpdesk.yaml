# The defaults, with no overrides.
