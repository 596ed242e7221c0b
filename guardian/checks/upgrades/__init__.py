"""ReleaseReplaced and ReleaseDowngraded: a successful upgrade did harm."""
