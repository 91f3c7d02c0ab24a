"""How results are shown: charts, tables, scored claims and the HTML page."""
