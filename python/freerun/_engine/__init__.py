"""`System`, and all that runs on one."""
