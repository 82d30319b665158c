"""The sandbox that a step runs in, and the command lines of the runtimes."""
