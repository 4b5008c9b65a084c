"""Lists, reasons and explanations from a trained run."""
