"""Facts about IR that several passes share. Nothing here changes a program."""
