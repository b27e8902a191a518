"""Time and memory as an oracle: measuring two sides against each other, and explaining a difference."""
