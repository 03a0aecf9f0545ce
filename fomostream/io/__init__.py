"""Private. CSV, JSON Lines, Kafka, state folders and Prometheus."""
