"""What `submit` and `exec` make of a user's job before they create it."""
