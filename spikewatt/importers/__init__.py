"""Files and torch modules → Graph. The tracer also serves as the torch executor."""
