"""Library objects built from a project's settings and outputs."""
