"""Changes to a history, each of which the ledger records."""
