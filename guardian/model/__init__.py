"""The frozen data types that all other layers share, and their JSON forms."""
