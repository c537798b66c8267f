"""The formats that are not plain tables, and folders with a file for each bag."""
