"""A throwaway real control plane on loopback, for the tests, the demo and the benchmark."""
