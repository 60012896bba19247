"""Writes jobs. A first job and a retry are both a `Draft`, with the steps that are particular to each."""
