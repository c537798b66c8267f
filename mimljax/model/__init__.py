"""A fitted model as a value: what it holds, what it answers, and its file."""
