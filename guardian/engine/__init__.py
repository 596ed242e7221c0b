"""What the daemon and the commands share: reconciling, announcing, backups and the gate for repairs."""
