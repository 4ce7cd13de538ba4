"""The database of usage: SQLite or Postgres. Only an aggregator imports this."""
