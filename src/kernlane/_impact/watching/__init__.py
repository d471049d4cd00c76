"""Runs in the processes of a coverage run, and logs what each test uses."""
