"""A Chat client on a Messages target."""
