"""What every environment promises. tests/matrix.py says which ones each test runs on."""
