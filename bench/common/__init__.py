"""What every layer needs: errors, safe writes, digests and messages."""
