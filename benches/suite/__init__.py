"""Identification problems for judging the default search. `python -m benches.suite` runs them."""
