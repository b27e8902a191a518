"""Judges a large model one node or fused region at a time, each on the inputs that it really had."""
