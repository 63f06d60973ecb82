"""What reads the world, and returns frozen records."""
