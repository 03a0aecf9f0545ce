"""From scored records to incidents."""
