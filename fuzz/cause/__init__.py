"""From a symptom to its cause: where things first go wrong, to what effect, and on which conditions."""
