"""Finding bags and labels among the named arrays of a .mat or .npz file."""
