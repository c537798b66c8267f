"""The readers, which turn files, folders and DataFrames into `Bags`."""
