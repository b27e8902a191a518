"""Says what a change to ORT introduced, fixed and changed, from two builds and its diff."""
