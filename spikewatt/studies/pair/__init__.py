"""The matched-pair study: training, evaluation under corruption, statistics and the demo."""
