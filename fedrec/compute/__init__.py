"""Arrays, threads, SIMD and top-N selection. Nothing here knows what an item is."""
