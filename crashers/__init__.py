"""The catalogue. It ships in the wheel, so that triage knows its bugs."""
