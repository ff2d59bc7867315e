"""Results as terminal tables, Markdown, JUnit and HTML. `write.py` lists the report files."""
