"""The `mimljax` command."""
