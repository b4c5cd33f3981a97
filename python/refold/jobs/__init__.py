"""Front ends. Each turns a user's job into calls on the engine."""
