"""Files in and out: records from tables, and models as JSON."""
