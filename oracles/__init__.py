"""What a bug is: pure judgements over the outcomes of a case. Nothing here starts a process."""
