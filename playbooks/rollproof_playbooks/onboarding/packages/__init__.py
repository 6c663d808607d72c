"""Draft the commands for each kind of package. To add a kind, write a module and list it in `registry`."""
