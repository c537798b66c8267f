"""Sound files to the features of their windows. `io/formats/recordings.py` makes bags of those."""
