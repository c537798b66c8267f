"""Candidate new classes, the questions that a person is asked, and their answers."""
