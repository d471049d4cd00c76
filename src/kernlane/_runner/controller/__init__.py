"""The process that directs a run. It runs no code of the project, so no test or conftest can stall it."""
