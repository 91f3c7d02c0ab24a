"""The league table: the capacity of every policy on a suite of settings."""
