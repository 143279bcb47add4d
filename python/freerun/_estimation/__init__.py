"""What every family's fit shares: records in a model's order, their weights, and the report."""
