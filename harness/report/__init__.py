"""Results as a table, Markdown, JUnit and HTML."""
