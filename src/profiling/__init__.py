"""Step-time profiles, and the fits made from them. Nothing here is a public interface."""
