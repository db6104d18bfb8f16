"""Infrastructure of the DVC stages: settings, fingerprints, tracking and project paths."""
