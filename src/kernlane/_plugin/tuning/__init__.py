"""Has each test of a run use the configurations that ``--autotune`` asks for."""
