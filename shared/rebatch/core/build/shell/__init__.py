"""The shell code that rebatch puts into jobs."""
