"""What every call goes through, whatever is called."""
