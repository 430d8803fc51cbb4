"""The results section of "When Policies Change Probabilities", for a study in the ledger."""
