"""The supervisor and its children: pipes, turns, ranks, and how a launch ends."""
