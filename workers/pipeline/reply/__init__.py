"""Reading a provider's reply as it passes."""
