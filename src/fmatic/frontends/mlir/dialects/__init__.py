"""What the operations of each dialect become."""
