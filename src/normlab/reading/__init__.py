"""Users' files as text and as tables. Texts, logs and YAML are all read through here, and the Hub is asked here."""
