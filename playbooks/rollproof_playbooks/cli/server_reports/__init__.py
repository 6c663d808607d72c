"""The result of `schema`, `compat` or `e2e` on one server, for a terminal, as Markdown and as JUnit XML."""
