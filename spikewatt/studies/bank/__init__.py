"""The COBA/PING bank: training, and what its models cost."""
