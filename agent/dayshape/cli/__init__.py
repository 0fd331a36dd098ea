"""The command line: a file a command, loaded on demand."""
