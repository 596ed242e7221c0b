"""The words that every other layer speaks: frozen data, and how it is written down."""
