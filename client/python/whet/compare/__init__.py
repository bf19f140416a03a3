"""`python -m whet.compare`. Only the command is supported: these modules are internal."""
