"""The command line. A task parses its flags, calls one function, and renders the result."""
