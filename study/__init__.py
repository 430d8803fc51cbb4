"""The code-review study: its corpus, its call matrix and its simulated reviewers."""
