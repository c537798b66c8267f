"""One self-contained HTML page about a model's predictions."""
