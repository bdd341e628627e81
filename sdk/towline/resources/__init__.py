"""Models of the three resources. The CRDs are generated from them."""
