"""The command line: flags in, one function called, the result shown."""
