"""Reports on a store: HTML, Markdown and JUnit XML."""
