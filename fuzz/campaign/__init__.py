"""The fuzzing loop."""
