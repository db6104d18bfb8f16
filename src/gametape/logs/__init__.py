"""Reading of users' log files, and storage of episodes."""
