"""The report on a whole store: a page, Markdown and JUnit XML."""
