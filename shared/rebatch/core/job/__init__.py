"""Reads Batch's jobs. `view.Job` is what the rest of rebatch sees; only the builders use the JSON itself."""
