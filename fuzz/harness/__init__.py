"""Running sessions of one build in processes that are free to crash."""
