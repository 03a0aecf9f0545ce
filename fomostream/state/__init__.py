"""The one owner of all that is saved: its format, its migrations and its folder."""
