"""Results as tables and charts, and report.html."""
