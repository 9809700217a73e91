"""Running each job of a sweep as a process of its own, on a leased device."""
