"""What a system is and sees, how it is found, and the cache of its costly stages."""
