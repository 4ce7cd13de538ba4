"""Usage: the record of one provider attempt, and the rollups that are made of records."""
