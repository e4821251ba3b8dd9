"""The adaptations of RecBole."""
