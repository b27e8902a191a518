"""From a user's files to a culprit, a repro and a workaround."""
