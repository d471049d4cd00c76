"""The main pytest process: it collects the tests, and prints the reports that the workers make."""
