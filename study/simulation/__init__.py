"""A generated corpus and simulated reviewers with planted traits."""
