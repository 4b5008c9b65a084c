"""The paper's terminals, sampled cases, measures and variants."""
