"""Find what breaks the protocol, and what a host or a model API will lose or change. No I/O."""
