"""One module for each step. A step gathers facts and returns an outcome; `step_specs` lists every step."""
