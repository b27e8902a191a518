"""What a test case is, and how valid ones are made. Nothing here starts a process."""
