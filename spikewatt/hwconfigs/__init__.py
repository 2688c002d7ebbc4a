"""Hardware profiles: YAML files and their schema."""
