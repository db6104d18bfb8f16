"""Device-specific computation behind one interface."""
