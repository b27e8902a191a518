"""Everything with side effects: builds, workers, campaigns, reduction, the store and the command line."""
