"""The config file. `settings` has its top level, and `presets` the providers that Kedge knows."""
