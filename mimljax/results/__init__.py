"""Tables of predictions, events and scores."""
