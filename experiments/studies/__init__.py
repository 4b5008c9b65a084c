"""Commands that train several runs: compare, sweep and GUARD's studies."""
