"""Graph + samples → outputs + Counts: the event-driven simulator."""
