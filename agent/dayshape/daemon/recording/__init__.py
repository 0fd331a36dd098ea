"""From a message to the disk: `inbox` dates it, `saving` says when, and `recorder` writes."""
