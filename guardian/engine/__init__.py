"""The pass: collect, detect, decide, save."""
