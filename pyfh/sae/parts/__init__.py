"""The parts that a model may have. None knows of another, or of an engine."""
