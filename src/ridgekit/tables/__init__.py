"""Files and frames to numbers: reading, deciding what the cells mean, and encoding."""
