"""What systems share. A plugin may import any of it; docs/writing-a-system.md has a guide."""
