"""Making plans, and running their trials with every token accounted for."""
