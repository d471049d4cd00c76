"""Stand between a build and its compilers, to add a flavour's flags and to learn what is compiled from what."""
