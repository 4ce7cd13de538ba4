"""A Messages client on a Chat target."""
