"""Networks, fusion, losses and the segmentors that join them."""
