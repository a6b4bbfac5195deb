"""What the throwaway layer costs: one build with it and without it, in paired turns."""
