"""Self-play: alternating best responses to frozen opponents, and the resulting mixture."""
