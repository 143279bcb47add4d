"""The base of every model, and a package for each family."""
