"""What every layer uses: array types, errors, settings and ranges."""
