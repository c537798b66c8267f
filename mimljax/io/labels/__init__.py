"""From cells and files of labels to each bag's classes."""
