"""The project: its settings, lanes and requirements."""
