"""The one way from a sighting to a bug: isolate, blame, confirm, shrink. Every command takes it."""
