"""What is known of a graph's integers and sizes. Start with `analysis`."""
