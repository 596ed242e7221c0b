"""One module for each repair action, and the parts that they share."""
