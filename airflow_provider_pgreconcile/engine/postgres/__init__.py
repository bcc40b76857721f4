"""Sessions, catalogs and type rules. Everything here needs only SELECT."""
