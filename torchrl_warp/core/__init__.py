"""What an environment says about itself."""
