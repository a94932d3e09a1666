"""The steps of the commands, from files in to files out."""
