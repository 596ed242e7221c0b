"""`make forecast`: judges `guardian plan` by what the real Helm then does. It imports nothing from `guardian`."""
