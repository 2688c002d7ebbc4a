"""From a torch module to a graph, or to counts. docs/architecture.md follows the way."""
