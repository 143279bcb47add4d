"""Text, notebook tables and figures."""
