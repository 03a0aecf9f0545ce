"""Private. Exactly-once scoring of a Kafka topic."""
