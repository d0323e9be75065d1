"""What can be wrong, by subject. A check gives None where it does not apply."""
