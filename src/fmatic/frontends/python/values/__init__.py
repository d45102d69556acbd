"""What variables hold during a translation, and the code that reads and writes them."""
