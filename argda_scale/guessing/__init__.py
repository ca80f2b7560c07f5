"""The first guess, Y0: each target row's class scores before they spread over the graph."""
