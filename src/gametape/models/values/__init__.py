"""Value heads and the features that they read."""
