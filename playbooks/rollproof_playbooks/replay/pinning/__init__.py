"""Making pins of landed fixes and benchmark tasks, and verifying them later."""
