"""The papers' studies, reproduced."""
