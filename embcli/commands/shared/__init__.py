"""What two or more commands share."""
