"""Measures rebatch against its targets and its peers, on the emulators. README.md explains each figure."""
