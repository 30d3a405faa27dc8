"""Training the artifacts that a model lacks, in their published formats."""
