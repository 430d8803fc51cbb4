"""The default wording of the study's prompts, as text files."""
