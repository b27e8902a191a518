"""What is written for a reader or another tool. Only `overview` knows of the store."""
