"""freerun timed beside other tools, in one run."""
