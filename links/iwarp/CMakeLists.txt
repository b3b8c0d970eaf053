trunkline_layer(iwarp trunkline_srq)
