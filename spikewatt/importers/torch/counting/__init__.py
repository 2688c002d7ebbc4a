"""The torch executor: it plans what to count in a trace, and counts that as the module runs again."""
