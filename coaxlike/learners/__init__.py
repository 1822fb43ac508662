"""The one gradient step that all learners are built on."""
