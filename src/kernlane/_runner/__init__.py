"""The pool: the processes that collect and run the tests. Each folder is named for the process that runs its code."""
