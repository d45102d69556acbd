"""All that differs between operating systems and processors."""
