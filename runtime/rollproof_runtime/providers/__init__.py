"""Adapters: each turns a request into a command line, and a program's output into common events."""
