"""Tables with a row for each instance, whatever they are stored in."""
