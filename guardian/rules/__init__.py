"""The user's rules: reading them, and deciding findings by them."""
