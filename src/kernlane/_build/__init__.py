"""Building a project, and making Python import that build."""
